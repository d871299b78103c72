"""Standing in for pixels that hold no measurement."""

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK_PX = 4


def fill_padding(slices: Tensor) -> tuple[Tensor, Tensor | None]:
    """``[S, H, W]`` with each NaN replaced, and 1 where there was none; or None if there is none at all.

    A NaN near real pixels takes their local mean, so that a network sees no edge there and leaves no rim.
    """
    if not slices.sum().isnan():
        return slices, None
    missing = slices.isnan()
    valid = (~missing).float()
    sums, counts = (_gather(part) for part in (slices.nan_to_num(0.0), valid))
    means = sums / counts
    darkest = means.nan_to_num(torch.inf).amin((2, 3), keepdim=True).nan_to_num(posinf=0.0)
    blocks = torch.where(counts > 0, means, darkest)
    filling = functional.interpolate(blocks, scale_factor=_BLOCK_PX)[
        :, 0, : slices.shape[1], : slices.shape[2]
    ]
    return torch.where(missing, filling, slices), valid


def _gather(values: Tensor) -> Tensor:
    blocks = functional.avg_pool2d(values[:, None], _BLOCK_PX, ceil_mode=True, divisor_override=1)
    return functional.avg_pool2d(functional.pad(blocks, (1, 1, 1, 1)), 3, 1)
