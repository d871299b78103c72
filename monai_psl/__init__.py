"""Low-dose CT denoising for MONAI that learns from noisy scans alone."""

import importlib
from typing import TYPE_CHECKING, Any

from monai_psl.cudart import load_cudart

if TYPE_CHECKING:
    from monai_psl.api import denoise, load, train
    from monai_psl.evaluation.compare import compare
    from monai_psl.evaluation.evaluate import evaluate
    from monai_psl.inspection import inspect

__version__ = "0.2.0"
__all__ = ["compare", "denoise", "evaluate", "inspect", "load", "train"]
_MODULES = {"compare": "evaluation.compare", "evaluate": "evaluation.evaluate", "inspect": "inspection"}

load_cudart()  # nothing, unless the `deploy` extra is installed


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes a second, which `monai-psl --help` must not.
    if name in __all__:
        return getattr(importlib.import_module(f"monai_psl.{_MODULES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'monai_psl' has no attribute '{name}'")
