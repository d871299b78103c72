"""The Gaussian blur of tensors."""

import math

from torch import Tensor


def gaussian_blur(images: Tensor, sigma_px: tuple[float, float]) -> Tensor:
    """An unnormalised Gaussian over the last two axes, with zeros beyond the edge.

    Shifted sums are several times as fast as PyTorch's convolution of a single channel.
    """
    for axis, sigma in zip((-2, -1), sigma_px, strict=True):
        size, blurred = images.shape[axis], images.clone()
        for shift in range(1, min(math.ceil(3 * sigma), size - 1) + 1):
            weight = math.exp(-0.5 * (shift / sigma) ** 2)
            blurred.narrow(axis, shift, size - shift).add_(images.narrow(axis, 0, size - shift), alpha=weight)
            blurred.narrow(axis, 0, size - shift).add_(images.narrow(axis, shift, size - shift), alpha=weight)
        images = blurred
    return images
