"""Blurring, shrinking and enlarging tensors."""

import math

from torch import Tensor
from torch.nn import functional


def gaussian_blur(images: Tensor, sigma_px: tuple[float, float], edge: str = "constant") -> Tensor:
    """Over the last two of 3 or 4 axes, cut at 3σ. Zeros lie beyond the edge, unless it is "replicate".

    Shifted sums stay float32 under autocast, and are several times as fast as a convolution of one channel.
    """
    down, across = _taps(sigma_px[0]), _taps(sigma_px[1])
    blurred = functional.pad(images, [len(across) // 2] * 2 + [len(down) // 2] * 2, mode=edge)
    for axis, taps in ((images.dim() - 2, down), (images.dim() - 1, across)):
        source, length = blurred, images.size(axis)
        blurred = source.narrow(axis, 0, length) * taps[0]
        for shift in range(1, len(taps)):
            blurred = blurred.add_(source.narrow(axis, shift, length), alpha=taps[shift])
    return blurred


def _taps(sigma_px: float) -> list[float]:
    radius = math.ceil(3 * sigma_px)
    bell = [math.exp(-0.5 * (x / sigma_px) ** 2) if x != 0 else 1.0 for x in range(-radius, radius + 1)]
    total = sum(bell)
    return [weight / total for weight in bell]


def block_means(images: Tensor, side: int) -> Tensor:
    """Means over squares of ``[B, C, rows, columns]``. The last row and column complete those at the edge."""
    missing = (0, -images.shape[3] % side, 0, -images.shape[2] % side)
    if any(missing):
        images = functional.pad(images, missing, mode="replicate")
    for axis in (2, 3):
        first, second, *others = images.unflatten(axis, (-1, side)).unbind(axis + 1)
        images = first + second
        for other in others:
            images += other
    return images.div_(side * side)


def enlarged(images: Tensor, factor: int) -> Tensor:
    """Bilinear interpolation of ``[B, C, rows, columns]``.

    PyTorch vectorises it only over channels, so the longer second step passes the columns off as those.
    """
    along_last = [1.0, float(factor)]
    wide = functional.interpolate(images, scale_factor=along_last, mode="bilinear").permute(0, 3, 1, 2)
    return functional.interpolate(wide, scale_factor=along_last, mode="bilinear").permute(0, 2, 3, 1)
