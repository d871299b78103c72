"""Agreement with a reference. RMSE is MONAI's own; PSNR and SSIM are MONAI's, in a display window."""

from typing import Any

import numpy as np
import torch
from monai.metrics import PSNRMetric, SSIMMetric
from monai.metrics.regression import compute_ssim_and_cs
from monai.utils import MetricReduction

SOFT_TISSUE_WINDOW_HU = (-160.0, 240.0)


def compute_isnr(denoised: np.ndarray, reference: np.ndarray, noisy: np.ndarray) -> float:
    """``10 log10(Σ(reference − noisy)² / Σ(reference − denoised)²)`` in dB, leaving out NaN (padding)."""
    errors = np.stack([noisy, denoised]).astype(np.float64) - reference
    before, after = (errors[:, np.isfinite(errors).all(axis=0)] ** 2).sum(axis=1)
    return decibels(before, after)


def decibels(numerator: float, denominator: float) -> float:
    """A ratio of powers in dB: infinite or NaN, not an error, where either is zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(10 * np.log10(np.float64(numerator) / denominator))


class WindowedPSNRMetric(PSNRMetric):
    """PSNR after clipping both images to ``window``, whose width is the peak. NaN (padding) is left out."""

    def __init__(
        self,
        *,
        window: tuple[float, float] = SOFT_TISSUE_WINDOW_HU,
        reduction: MetricReduction | str = MetricReduction.MEAN,
    ) -> None:
        super().__init__(window[1] - window[0], reduction)
        self.window = window

    def _compute_metric(self, y_pred: torch.Tensor, y: torch.Tensor) -> Any:
        errors = y_pred.float().clamp(*self.window) - y.float().clamp(*self.window)
        valid = [error[~error.isnan()][None] for error in errors]
        psnr = super()._compute_metric
        return torch.cat([psnr(error, torch.zeros_like(error)) for error in valid])


class WindowedSSIMMetric(SSIMMetric):
    """SSIM of slices ``[B, C, H, W]`` with ``window`` mapped to 0–1 and an 11-pixel Gaussian of σ = 1.5.

    Neighbourhoods that touch NaN (padding) are left out, and a smaller slice gives NaN.
    """

    def __init__(
        self,
        *,
        window: tuple[float, float] = SOFT_TISSUE_WINDOW_HU,
        reduction: MetricReduction | str = MetricReduction.MEAN,
    ) -> None:
        super().__init__(spatial_dims=2, reduction=reduction)
        self.window = window

    def _compute_metric(self, y_pred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if min(y.shape[-2:]) < self.kernel_size[0]:
            return torch.full((len(y), 1), torch.nan, device=y.device)
        low, high = self.window
        # With the batch laid out as channels the convolutions are depthwise, and several times faster.
        images = [
            ((image.clamp(low, high) - low) / (high - low)).flatten(0, 1)[None] for image in (y_pred, y)
        ]
        ssim, _ = compute_ssim_and_cs(images[0], images[1], 2, self.kernel_size, self.kernel_sigma)
        return ssim.reshape(len(y), -1).nanmean(dim=1, keepdim=True)
