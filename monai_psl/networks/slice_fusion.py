"""Averaging a slice with its neighbours, wherever they differ from it by noise alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.noise.field import SLICE_CORRELATION, SPECTRUM
from monai_psl.noise.spectrum import band_autocorrelations

_COMPARED_PX = 6


class SliceFusion(nn.Module):
    """Blends five slices into one with less noise, and says how much is left. It has nothing to learn.

    The near pair and the far pair are each averaged first, which cancels anatomy that changes steadily.
    A pair's weight falls where its difference from the middle slice, over 6×6 pixels, is more than the
    measured noise explains. So an edge or a lesion that ends between two slices stays where it is.
    """

    pairs: Tensor
    block_variances: Tensor
    lags: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.spectrum = (SPECTRUM.start, SPECTRUM.stop)
        self.correlation = (SLICE_CORRELATION.start, SLICE_CORRELATION.stop)
        pixel_lags = (torch.arange(_COMPARED_PX)[:, None] - torch.arange(_COMPARED_PX)).flatten()
        block_variances = band_autocorrelations()[:, pixel_lags[:, None], pixel_lags].mean((1, 2))
        slice_lags = (torch.arange(5)[:, None] - torch.arange(5)).abs()
        constants = {
            "pairs": torch.tensor([[0, 1, 0, 1, 0], [0.75, 0, 0, 0, 0.75]]),
            "block_variances": block_variances,
            "lags": torch.stack([slice_lags == lag for lag in range(3)]).float(),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, slices: Tensor, sigma_hu: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """From [B, 5, H, W] and the noise level at half that size: the blend, and its noise level."""
        # Sums of products stand for matrix products, which autocast would round.
        middle = slices[:, 2:3]
        present = (slices[:, :, 2::5] - middle[:, :, 2::5]).abs().amax([2, 3]).sign()
        shares = self.pairs * present[:, None]
        full_weights = shares.sum(2, keepdim=True)
        shares = shares / full_weights.clamp(min=0.1)
        mixes = shares - shares.sum(2, keepdim=True) * self.lags[0, 2]
        changes = torch.cat([_change(slices, shares[:, 0], 1, 3), _change(slices, shares[:, 1], 0, 4)], 1)

        correlations = noise[:, self.correlation[0] : self.correlation[1], :1, :1]
        covariance = self.lags[0] + (correlations * self.lags[1:]).sum(1)
        with_slices = (mixes[..., None] * covariance[:, None]).sum(2)
        between = (with_slices[:, :, None] * mixes[:, None]).sum(3)[..., None, None]
        own = torch.stack([between[:, 0, 0], between[:, 1, 1]], 1)

        spectrum = noise[:, self.spectrum[0] : self.spectrum[1], 0, 0]
        block_variance = (spectrum * self.block_variances).sum(1)[:, None, None, None]
        seen = _box_mean(_box_mean(_halved(changes), 3).square(), 5)
        excess = seen / (1.5 * block_variance * own.clamp(min=0.0) * sigma_hu.square() + 1e-6)
        weights = full_weights[..., None] / excess.clamp(min=1.0).square()
        weights = weights / (1 + weights.sum(1, keepdim=True))

        variance = 1 + (weights * (2 * with_slices[:, :, 2, None, None] + weights * own)).sum(1, keepdim=True)
        variance = variance + 2 * weights[:, :1] * weights[:, 1:] * between[:, :1, 1]
        changes = changes * functional.interpolate(weights, scale_factor=2.0, mode="bilinear")
        return middle + changes[:, :1] + changes[:, 1:], sigma_hu * variance.clamp(min=0.1).sqrt()


def _change(slices: Tensor, shares: Tensor, before: int, after: int) -> Tensor:
    """The mean of a pair's present slices, less the middle one."""
    shares, middle = shares[..., None, None], slices[:, 2]
    change = (slices[:, before] - middle) * shares[:, before]
    return torch.addcmul(change, slices[:, after] - middle, shares[:, after])[:, None]


def _halved(images: Tensor) -> Tensor:
    rows = images[:, :, 0::2] + images[:, :, 1::2]
    return (rows[..., 0::2] + rows[..., 1::2]) / 4


def _box_mean(images: Tensor, side: int) -> Tensor:
    """Shifted sums, which are several times as fast as pooling on a CPU."""
    rows, columns = images.shape[2], images.shape[3]
    padded = functional.pad(images, [side // 2] * 4, mode="replicate")
    down = padded[:, :, :rows]
    for shift in range(1, side):
        down = down + padded[:, :, shift : shift + rows]
    across = down[..., :columns]
    for shift in range(1, side):
        across = across + down[..., shift : shift + columns]
    return across / (side * side)
