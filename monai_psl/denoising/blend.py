"""The output of a model that sets `keep_low_frequencies_mm` or `max_texture_hu`, as all in format 1 do."""

import torch
from torch import Tensor

from monai_psl.noise import NoiseField, sigma_map
from monai_psl.noise.blur import gaussian_blur

_LOWEST_HU = -1024.0
# Streaks put much noise at low frequencies. From this anisotropy up, less of those is given back.
_STREAKY_FROM, _STREAK_WIDENING = 0.5, 1.5


class Blend:
    """``output = y - strength * (r - gaussian(r))`` over a slab, with ``r = y - estimate``.

    The residual's low frequencies go back because CT noise has little power there, and faint lesions much.

    Args:
        valid: 1 where `source` is not NaN, or None if it never is.
        sigma_px: the Gaussian's width along rows and columns; 0 gives nothing back.
        max_texture_hu: where `strength` would leave more noise than this, it is raised.
    """

    def __init__(
        self,
        source: Tensor,
        valid: Tensor | None,
        noise: NoiseField | None,
        *,
        strength: float,
        sigma_px: tuple[float, float],
        max_texture_hu: float | None,
    ) -> None:
        self.source, self.valid, self.noise = source, valid, noise
        self.strength, self.max_texture_hu = strength, max_texture_hu
        widening = 1 if noise is None else 1 + _STREAK_WIDENING * max(0, noise.anisotropy - _STREAKY_FROM)
        self.sigma_px = (widening * sigma_px[0], widening * sigma_px[1])
        if valid is None:
            valid = torch.ones_like(source[:1])
        elif torch.equal(valid[1:], valid[:-1]):
            valid = valid[:1]
        self.weights = gaussian_blur(valid.float(), self.sigma_px).clamp_(min=1e-6).expand_as(source)

    def __call__(self, estimate: Tensor, slices: slice) -> Tensor:
        source = self.source[slices]
        residual = source - estimate
        if self.valid is not None:
            residual = torch.where(self.valid[slices].bool(), residual, 0.0)
        sigma_hu = None
        if self.noise is not None:
            size = source.shape[1], source.shape[2]
            sigma_hu = sigma_map(self.noise.sigma_hu[slices, None], size)[:, 0].clamp(min=1e-3)
        if self.sigma_px[0] > 0:
            low = gaussian_blur(residual, self.sigma_px).div_(self.weights[slices])
            if sigma_hu is not None:
                # Clipping raises the mean of very noisy air, so that mean is not one to keep.
                low *= (estimate - _LOWEST_HU).div_(sigma_hu).sub_(0.3).clamp_(0, 1)
            residual -= low
        if sigma_hu is None or self.max_texture_hu is None:
            return torch.sub(source, residual, alpha=self.strength)
        return source - residual.mul_((1 - self.max_texture_hu / sigma_hu).clamp_(min=self.strength))
