"""MONAI Deploy: `operators` for your own app, the complete `app`, and `packaging`. See docs/deploy.md."""

from importlib.util import find_spec

from monai_psl.errors import PslError


def require_sdk() -> None:
    if find_spec("holoscan") is None:
        raise PslError("MONAI Deploy is not installed. In a clone of monai-psl, run: pip install '.[deploy]'")
