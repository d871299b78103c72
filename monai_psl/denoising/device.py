"""Where networks run, and in what precision."""

import os
from contextlib import AbstractContextManager

import torch

from monai_psl.errors import UsageError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device. "auto" is this process's GPU if there is one, and else the CPU."""
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise UsageError(f"Device '{name}' is not available here. Try auto or cpu.") from error
    return device


def autocast(
    device: torch.device, precision: str = "auto", *, training: bool = True
) -> AbstractContextManager:
    """Reduced precision where the processor has it, unless `precision` is "float32".

    A GPU trains in bfloat16, which needs no loss scaling, and infers in the more exact float16.
    """
    if device.type == "cuda":
        has_it = not training or torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = torch.bfloat16 if training else torch.float16
    else:
        has_it = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        dtype = torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=has_it and precision == "auto")
