"""The residual that spares faint lesions, from which dose gains and noise levels start."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monai_psl.noise import CELL_PX, NoiseField
from monai_psl.noise.blur import block_means, enlarged, gaussian_blur

# Widths in mm are meant for the pixels of clinical CT. On far larger ones they would spare all the noise.
_USUAL_PIXEL_MM = (0.3, 1.2)
# The shares of the noise's variance, and of the grain, that the network removes from flat tissue.
_USUALLY_SURE, _USUAL_SHARE = 0.87, 0.95
_GAINS, _DOUBT_POWER = (0.7, 1.6), 3
_BLOCK_PX = 4
_SPARED_MM = 1.4
# The coarse noise, in HU mm, from which a 6 mm lesion of 20 HU begins to drown, and at which it has.
_DROWNING = (7.5, 14.0)


def in_pixels(width_mm: float, pixel_mm: tuple[float, float]) -> tuple[float, float]:
    along_rows, along_columns = width_mm / np.clip(pixel_mm, *_USUAL_PIXEL_MM)
    return float(along_rows), float(along_columns)


def even_out(residual: Tensor, source: Tensor, error_variance: Tensor, noise: NoiseField) -> Tensor:
    """Scale the residual so that it leaves neither noisy rims nor smooth patches."""
    gain = _gain_by_doubt(error_variance, noise).minimum(_gain_by_grain(residual, source, noise))
    gain = enlarged(gain.clamp(*_GAINS), _BLOCK_PX)
    return residual.mul_(gain[:, 0, : residual.shape[1], : residual.shape[2]])


def _gain_by_doubt(error_variance: Tensor, noise: NoiseField) -> Tensor:
    """Among anatomy a network is less sure, and leaves more noise than in flat tissue. Remove more there."""
    blocks = block_means(error_variance[:, None], _BLOCK_PX)
    sigma_hu = enlarged(noise.sigma_hu[:, None], CELL_PX // _BLOCK_PX)
    sigma_hu = sigma_hu[..., : blocks.shape[2], : blocks.shape[3]]
    sure = 1 - blocks / sigma_hu.square().clamp(min=1e-6)
    # The power is fitted: a lower one leaves lungs and sulci noisy, and a higher one smooths noisy lungs.
    return _shortfall(sure, _USUALLY_SURE, noise).clamp(min=1) ** _DOUBT_POWER


def _gain_by_grain(residual: Tensor, source: Tensor, noise: NoiseField) -> Tensor:
    """Take no more of the grain than in flat tissue. Told of too much noise, a network overshoots."""
    shown, taken = _grain(source), _grain(residual)
    share = _by_block(taken.mul_(shown)) / _by_block(shown.square_()).clamp(min=1e-6)
    return _shortfall(share, _USUAL_SHARE, noise)


def _shortfall(shares: Tensor, usual: float, noise: NoiseField) -> Tensor:
    """The share in flat tissue, over each block's."""
    largest = functional.max_pool2d(shares, CELL_PX // _BLOCK_PX, ceil_mode=True)[:, 0].clamp(0.1, 1)
    in_flat_tissue = ((largest * noise.flat_tissue).sum() + usual) / (noise.flat_tissue.sum() + 1)
    return in_flat_tissue / shares.clamp(min=0.1)


def _grain(images: Tensor) -> Tensor:
    """The two diagonal differences of each 2 × 2 pixels."""
    if any(missing := (0, images.shape[2] % 2, 0, images.shape[1] % 2)):
        images = functional.pad(images, missing, mode="replicate")
    top, bottom = images[:, ::2], images[:, 1::2]
    return torch.stack([top[..., ::2] - bottom[..., 1::2], top[..., 1::2] - bottom[..., ::2]], 1)


def _by_block(grain: Tensor) -> Tensor:
    return block_means(grain.sum(1, keepdim=True), _BLOCK_PX // 2)


def spare_drowned_lesions(residual: Tensor, noise: NoiseField, pixel_mm: tuple[float, float]) -> Tensor:
    """Leave out the residual's lowest frequencies, as far as the noise there could hide a faint lesion.

    No network can tell such a lesion from noise, so it is kept only by keeping both.
    """
    sigma_px = in_pixels(_SPARED_MM, pixel_mm)
    coarse_noise = noise.level_hu * float(noise.spectrum[:2].sum().sqrt()) * _SPARED_MM / np.mean(sigma_px)
    if not (share := float(np.interp(coarse_noise, _DROWNING, (0, 1)))):
        return residual
    halved = block_means(residual[:, None], 2)
    # Halving and enlarging blur by one pixel themselves.
    row_px, column_px = (max(each**2 - 1, 0.5) ** 0.5 / 2 for each in sigma_px)
    low = gaussian_blur(halved, (row_px, column_px)) / gaussian_blur(halved[:1] * 0 + 1, (row_px, column_px))
    low = enlarged(low, 2)
    return residual.sub_(low[:, 0, : residual.shape[1], : residual.shape[2]], alpha=share)
