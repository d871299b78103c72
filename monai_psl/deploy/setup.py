"""`python -m monai_psl.deploy.setup`: lets any program in this environment import the Deploy SDK."""

from monai_psl.cudart import find_cudart
from monai_psl.deploy import require_sdk
from monai_psl.errors import PslError
from monai_psl.exits import exit_on_error


def main() -> None:
    with exit_on_error():
        require_sdk()
        if (library := find_cudart()) is None:
            raise PslError("The CUDA runtime is not beside the SDK. Run: pip install '.[deploy]'")
        start_up_file = library.parents[3] / "monai_psl_cudart.pth"
        path = ascii(str(library))
        start_up_file.write_text(f"import ctypes, os; os.path.isfile({path}) and ctypes.CDLL({path})\n")
        print(
            f"Wrote {start_up_file}, which loads the CUDA runtime as Python starts. Delete it to undo that."
        )


if __name__ == "__main__":
    main()
