"""How much of a network's residual to remove, so that the noise which is left is what a level asks for.

One number, the depth, runs from 0, the input, to 1, the estimate of lowest error. Its first part removes the
residual that spares faint lesions, and its last part turns to the full one. The noise left at each depth is
measured in the slab's flattest tissue.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_psl.denoising.levels import Level
from monai_psl.noise import CELL_PX, NoiseField
from monai_psl.noise.blur import enlarged
from monai_psl.noise.weighting import low_end

_DEPTHS = torch.linspace(0, 1, 101)
_SPARING_UP_TO = 0.65
_CELLS_IN_A_SLICE = 160
# The covariance of the noise, the sparing residual and the full one, for a slab with no flat tissue.
_USUAL_COVARIANCE = torch.tensor([[1.0, 0.86, 0.91], [0.86, 0.78, 0.8], [0.91, 0.8, 0.86]])
_REMOVED_OF_TRENDS = (1.0, 0.15, 0.35)
# A cell is flat if its estimate varies at most this many times as much as in that share of the cells.
_FLAT_WITHIN, _FLATTEST = 1.3, 0.15
_USUAL_WORTH_CELLS, _SLAB_WORTH_CELLS = 2.0, 10.0


class Removal(NamedTuple):
    """How deep to go, and what that leaves.

    Attributes:
        depth: for each slice, ``[slices, 1, 1]``; or for each pixel.
        noise_hu: in each slice's flat tissue, before and after: ``[2, slices]``.
        is_short: whether the level is out of the network's reach.
    """

    depth: Tensor
    noise_hu: np.ndarray
    is_short: bool = False


def removed_at(depth: Tensor, sparing: Tensor, full: Tensor) -> Tensor:
    on_sparing, on_full = _shares(depth)
    return sparing.mul(on_sparing).addcmul_(full, on_full)


def solve(level: Level, source: Tensor, sparing: Tensor, full: Tensor, noise: NoiseField) -> Removal:
    """The depth that meets a dose gain or a noise level. For a strength, the noise left by that of `full`."""
    covariance, calibration = _flat_tissue_covariance(source, sparing, full, noise)
    sigma_hu = calibration * noise.sigma_hu
    before_hu = _in_flat_tissue(sigma_hu, noise)
    if level.strength is not None:
        left = _left(covariance, source.new_tensor([[1, 0, -level.strength]]))[:, 0]
        return Removal(
            source.new_full((len(source), 1, 1), level.strength), _stacked(before_hu, before_hu * left)
        )

    depths = _DEPTHS.to(source)
    on_sparing, on_full = _shares(depths)
    left = (
        _left(covariance, torch.stack([torch.ones_like(depths), -on_sparing, -on_full], 1)).cummin(1).values
    )
    if level.dose_gain is not None:
        wanted = source.new_full((len(source), 1, 1), level.dose_gain**-0.5)
    else:
        wanted = ((level.noise_hu or 0) / sigma_hu.clamp(min=1e-6)).clamp(max=1)
    reached = wanted.maximum(left[:, -1, None, None])
    depth = _first_at(left, reached.flatten(1)).view_as(wanted)
    if level.dose_gain is None:
        depth = enlarged(depth[:, None], CELL_PX)[:, 0]
    after_hu = _in_flat_tissue(sigma_hu * reached, noise)
    is_short = bool(after_hu.sum() > 1.1 * _in_flat_tissue(sigma_hu * wanted, noise).sum())
    return Removal(depth[:, : source.shape[1], : source.shape[2]], _stacked(before_hu, after_hu), is_short)


def _stacked(*rows: Tensor) -> np.ndarray:
    return torch.stack(rows).numpy(force=True).astype(float)


def _shares(depth: Tensor) -> tuple[Tensor, Tensor]:
    turned = ((depth - _SPARING_UP_TO) / (1 - _SPARING_UP_TO)).clamp(0, 1)
    return depth * (1 - turned), depth * turned


def _left(covariance: Tensor, mixes: Tensor) -> Tensor:
    """The deviation of each mix of the three images, over the noise's: [slices, mixes]."""
    return ((mixes @ covariance * mixes).sum(2) / covariance[:, :1, 0]).clamp(min=1e-4).sqrt()


def _first_at(falling: Tensor, values: Tensor) -> Tensor:
    """Where, from 0 to 1, each row of `falling` comes down to its `values`."""
    after = torch.searchsorted(-falling, -values).clamp(1, falling.shape[1] - 1)
    high, low = falling.gather(1, after - 1), falling.gather(1, after)
    return (after - 1 + ((high - values) / (high - low).clamp(min=1e-9)).clamp(0, 1)) / (falling.shape[1] - 1)


def _in_flat_tissue(values: Tensor, noise: NoiseField) -> Tensor:
    weight = noise.level_weight + 1e-6 * noise.level_weight.mean(0) + 1e-12
    return (values * weight).sum((1, 2)) / weight.sum((1, 2))


def _flat_tissue_covariance(
    source: Tensor, sparing: Tensor, full: Tensor, noise: NoiseField
) -> tuple[Tensor, Tensor]:
    """Each slice's covariance of the three, and the slab's true noise over the one that `noise` maps."""
    usual = _USUAL_COVARIANCE.to(source)
    rows, columns = (size // CELL_PX for size in source.shape[1:])
    if not rows * columns:
        return usual.expand(len(source), 3, 3), usual[0, 0]
    weight, sigma_hu = (each[:, :rows, :columns].flatten(1) for each in (noise.flat_tissue, noise.sigma_hu))
    weight, chosen = weight.topk(min(_CELLS_IN_A_SLICE, rows * columns))
    place = torch.arange(len(source), device=source.device)[:, None], chosen // columns, chosen % columns
    cells = torch.stack(
        [
            each.unfold(1, CELL_PX, CELL_PX).unfold(2, CELL_PX, CELL_PX)[place]
            for each in (source, sparing, full)
        ],
        2,
    ).flatten(3)
    cells[:, :, 1:] += 0 * cells[:, :, :1]  # padding counts in none of the three
    cells = (cells - cells.nanmean(3, keepdim=True)).nan_to_num_(0.0)
    cells /= CELL_PX * sigma_hu.gather(1, chosen).clamp(min=1e-3)[..., None, None]
    trends = cells @ _quadratic_trends(source.device)
    covariances = cells @ cells.transpose(2, 3) - trends @ trends.transpose(2, 3)

    # What the estimate still shows in a cell is noise, or else anatomy. The cells that show least are flat.
    shown = (covariances[..., 0, 0] - 2 * covariances[..., 0, 2] + covariances[..., 2, 2]).clamp(min=1e-4)
    shown = shown / covariances[..., 0, 0].clamp(min=1e-4)
    weight = weight * (_FLAT_WITHIN * low_end(shown, weight, share=_FLATTEST) / shown).clamp(max=1) ** 4
    # A trend is mostly anatomy. The little of it that is noise is taken from the spectrum.
    in_trend = source.new_tensor(_REMOVED_OF_TRENDS)
    covariances += (0.015 + 0.3 * noise.spectrum[0].clamp(max=0.15)) * torch.outer(in_trend, in_trend)
    sums, counts = (covariances * weight[..., None, None]).sum(1), weight.sum(1)[:, None, None]
    slab = (sums.sum(0) + _USUAL_WORTH_CELLS * usual) / (counts.sum() + _USUAL_WORTH_CELLS)
    covariance = (sums + _SLAB_WORTH_CELLS * slab) / (counts + _SLAB_WORTH_CELLS)
    return covariance, slab[0, 0].sqrt().clamp(0.8, 1.1)


@functools.cache
def _quadratic_trends(device: torch.device) -> Tensor:
    """An orthonormal basis of them over a cell: [pixels, 6]."""
    y, x = torch.cartesian_prod(*[torch.linspace(-1, 1, CELL_PX)] * 2).T
    return torch.linalg.qr(torch.stack([x**0, x, y, x * x, x * y, y * y], 1)).Q.to(device)
