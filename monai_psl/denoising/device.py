"""Where networks run, and in what precision."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn import functional

from monai_psl.errors import UsageError

_UNUSABLE = (RuntimeError, AssertionError, TypeError, ImportError)
_tf32_lock = threading.Lock()
_earlier_precisions: list[str] = []


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device. "auto" is this process's GPU if there is one that works, and else the CPU."""
    if name != "auto":
        try:
            return _probed(torch.device(name))
        except _UNUSABLE as error:
            raise UsageError(f"Device '{name}' is not available here. Try auto or cpu.") from error
    if torch.cuda.is_available():
        gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        try:
            return _probed(gpu)
        except _UNUSABLE as error:
            cause = str(error).partition("\n")[0]
            warnings.warn(f"monai-psl: using the CPU, as PyTorch cannot run on {gpu}: {cause}", stacklevel=2)
    return torch.device("cpu")


def _probed(device: torch.device) -> torch.device:
    """PyTorch lists a GPU for which it has no kernels, and fails only when one is launched."""
    if device.type != "cpu":
        image = torch.ones(1, 1, 3, 3, device=device)
        functional.conv2d(image, image).item()
    return device


def network_dtype(device: torch.device, precision: str = "auto", *, training: bool = True) -> torch.dtype:
    """16 bits where the processor has them, unless `precision` is "float32".

    A GPU trains in bfloat16, which needs no loss scaling, and infers in the more exact float16.
    """
    if precision != "auto":
        return torch.float32
    if device.type == "cuda":
        if not training:
            return torch.float16
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


@contextmanager
def autocast(device: torch.device, precision: str = "auto", *, training: bool = True) -> Iterator[None]:
    """Run a network in its `network_dtype`."""
    dtype = network_dtype(device, precision, training=training)
    reduced = dtype != torch.float32
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_without_tf32())
        stack.enter_context(torch.autocast(device.type, dtype if reduced else None, enabled=reduced))
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """From Ampere on, cuDNN rounds float32 to ten bits, which would shift HU.

    The setting is the whole process's, and slabs overlap, so the last one to leave restores the first one's.
    """
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _tf32_lock:
        _earlier_precisions.append(convolutions.fp32_precision)
        convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _tf32_lock:
            convolutions.fp32_precision = _earlier_precisions.pop()
