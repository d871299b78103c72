"""Loads the CUDA runtime for the Deploy SDK, which needs it even with no GPU and does not look in pip's.

`import monai` imports the SDK if it is installed. So a program that imports MONAI before monai-psl needs the
library as Python starts, which `python -m monai_psl.deploy.setup` arranges for one environment.
"""

from importlib.util import find_spec
from pathlib import Path


def find_cudart() -> Path | None:
    """The library that the `deploy` extra installed beside the SDK."""
    sdk = find_spec("holoscan")
    if sdk is None or sdk.origin is None:
        return None
    library = Path(sdk.origin).parents[1] / "nvidia/cu13/lib/libcudart.so.13"
    return library if library.is_file() else None


def load_cudart() -> None:
    if library := find_cudart():
        import ctypes

        ctypes.CDLL(str(library))
