"""Giving a residual's low frequencies back: CT noise has little power there, and faint lesions have much."""

import math

import torch
from torch import Tensor


class HighPass:
    """Takes from a slab's residuals their Gaussian mean over valid pixels. A width of 0 takes nothing."""

    def __init__(self, slab: Tensor, valid: Tensor | None, sigma_px: tuple[float, float]) -> None:
        self.valid, self.sigma_px = valid, sigma_px
        if valid is None:
            valid = torch.ones_like(slab[:1])
        elif torch.equal(valid[1:], valid[:-1]):
            valid = valid[:1]
        self.weights = _gaussian_blur(valid.float(), sigma_px).clamp_(min=1e-6).expand_as(slab)

    def __call__(self, residual: Tensor, slices: slice) -> Tensor:
        """Filter, in place, the residual of these slices of the slab."""
        if self.sigma_px[0] == 0:
            return residual
        counted = residual if self.valid is None else residual * self.valid[slices]
        return residual.addcdiv_(_gaussian_blur(counted, self.sigma_px), self.weights[slices], value=-1)


def _gaussian_blur(images: Tensor, sigma_px: tuple[float, float]) -> Tensor:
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
