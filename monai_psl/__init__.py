"""Low-dose CT denoising for MONAI that learns from noisy scans alone."""

import importlib
from typing import TYPE_CHECKING, Any

from monai_psl.cudart import load_cudart

if TYPE_CHECKING:
    from monai_psl.api import denoise, load, train

__version__ = "0.1.0"
__all__ = ["denoise", "load", "train"]

load_cudart()  # nothing, unless the `deploy` extra is installed


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes a second, which `monai-psl --help` must not.
    if name in __all__:
        return getattr(importlib.import_module("monai_psl.api"), name)
    raise AttributeError(f"module 'monai_psl' has no attribute '{name}'")
