"""Standing in for pixels that hold no measurement."""

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK_PX = 4


def fill_padding(slices: Tensor) -> tuple[Tensor, Tensor | None]:
    """``[S, H, W]`` with each NaN replaced, and a mask of the real pixels; or None if all are real.

    A NaN near real pixels takes their local mean, so that a network sees no edge there and leaves no rim.
    """
    if not slices.sum().isnan():
        return slices, None
    valid = ~slices.isnan()
    # Every other pixel is enough for a mean, at a quarter of the cost.
    sums, counts = _gather(slices[:, ::2, ::2].nan_to_num(0.0)), _gather(valid[:, ::2, ::2].float())
    means = sums / counts
    darkest = means.nan_to_num(torch.inf).amin((2, 3), keepdim=True).nan_to_num(posinf=0.0)
    filling = functional.interpolate(torch.where(counts > 0, means, darkest), scale_factor=_BLOCK_PX)
    filled = filling[:, 0, : slices.shape[1], : slices.shape[2]]
    return torch.where(valid, slices, filled, out=filled), valid


def _gather(samples: Tensor) -> Tensor:
    """Sums over each block and the eight around it."""
    blocks = functional.pad(samples, (2, 2 + samples.shape[2] % 2, 2, 2 + samples.shape[1] % 2))
    blocks = blocks[:, ::2] + blocks[:, 1::2]
    blocks = blocks[:, :-2] + blocks[:, 1:-1] + blocks[:, 2:]
    blocks = blocks[..., ::2] + blocks[..., 1::2]
    return (blocks[..., :-2] + blocks[..., 1:-1] + blocks[..., 2:])[:, None]
