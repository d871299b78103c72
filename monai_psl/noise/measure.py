"""Measure noise from the scan alone.

Cells whose low frequencies hold no more power than noise explains are flat. They give the spectrum,
and their level and direction are spread over the rest, because CT noise varies smoothly.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from .cells import Cells, CellTransform, cell_transform, cut_cells
from .field import NoiseField
from .neighbours import neighbour_indices

_ANATOMY_BELOW = 0.07  # cycles per pixel
_SILENT_HU = 0.35  # just above the noise of rounding to whole HU
_TISSUE_ABOVE_HU = -500.0
_AIR_BELOW_HU = -950.0
_AIR_WEIGHT = 0.05
_SMOOTHING_ALONG_Z_MM = 2.5
# The cell's window blurs the spectrum, which weakens the measured direction by this factor.
_DIRECTION_RESPONSE = 0.88
# With more of the variance than this in the lowest band, what was measured is a smooth pattern.
_SMOOTH_PATTERN_SHARE = 0.97
_FAR_APART_MM = 1000.0


@torch.no_grad()
def measure_noise(hu: Tensor, positions_mm: ArrayLike | None = None) -> NoiseField:
    """Measure the noise of slices that share one reconstruction kernel.

    Args:
        hu: [slices, rows, columns], with NaN for padding.
        positions_mm: each slice's place along the normal. Without it, no slices are neighbours.

    Example:
        >>> field = measure_noise(hu)
        >>> field.level_hu, field.pixel_correlation
    """
    positions = (
        np.arange(len(hu)) * _FAR_APART_MM if positions_mm is None else np.asarray(positions_mm, float)
    )
    with torch.autocast(hu.device.type, enabled=False):
        return _measure(cut_cells(hu.as_subclass(Tensor).float()), positions)


def _measure(cells: Cells, positions_mm: np.ndarray) -> NoiseField:
    transform = cell_transform(cells.power.device)
    coarse_power = _mean_power(cells, transform.radius < _ANATOMY_BELOW)
    fine_power = _mean_power(cells, transform.radius > 2 * _ANATOMY_BELOW)
    silent = cells.whole & (fine_power < _SILENT_HU**2)
    noise_like = (cells.whole & ~silent) * _rise(cells.gaussianity, 0.66, 0.74)
    in_tissue = torch.where(cells.mean_hu > _TISSUE_ABOVE_HU, 1.0, _AIR_WEIGHT)
    fine_power = fine_power.clamp(min=1e-6)

    # A first spectrum, from the cells with least coarse power, says how much of it noise explains.
    coarseness = coarse_power / fine_power
    flatness = noise_like * (1 - _rise(coarseness / _low_end(coarseness, noise_like * in_tissue), 2.5, 7.0))
    spectrum = _fit_spectrum(cells, transform, flatness * in_tissue / fine_power)
    expected = spectrum @ transform.band_responses
    whitening = _whitening(transform, expected)
    moments = cells.power @ torch.cat([whitening[None], whitening * transform.harmonics]).T
    variance = moments[..., 0].clamp(min=1e-6)
    coarse_variance = coarse_power / expected[transform.radius < _ANATOMY_BELOW].mean()
    flatness = noise_like * (1 - _rise(coarse_variance / variance, 2.0, 6.0))

    local = torch.stack([variance.sqrt(), moments[..., 1] / variance, moments[..., 2] / variance], 1)
    in_body = torch.where(cells.mean_hu > _AIR_BELOW_HU, 1.0, 0.2)
    flatness = flatness * (1 - _stands_out(local, flatness, in_body, positions_mm))

    weight = flatness * in_tissue
    local = spread(local, flatness * in_body, positions_mm)
    level_hu = (local[:, 0] * weight).sum() / weight.sum().clamp(min=1e-9)
    noisy = _has_noise(cells, silent | (variance < (level_hu / 20) ** 2), flatness, in_tissue)
    noisy &= spectrum[0] < _SMOOTH_PATTERN_SHARE
    local = local * noisy
    return NoiseField(
        sigma_hu=local[:, 0],
        direction=local[:, 1:] / _DIRECTION_RESPONSE,
        flatness=flatness,
        spectrum=spectrum,
        correlation_along_z=_correlation_along_z(cells, whitening, weight / variance, positions_mm),
        tissue_sigma_hu=level_hu * noisy,
    )


def _mean_power(cells: Cells, bins: Tensor) -> Tensor:
    return cells.power @ (bins / bins.sum())


def _rise(value: Tensor, start: float, end: float | Tensor) -> Tensor:
    """A soft threshold, so that a small change to a scan changes its measurement little."""
    return ((value - start) / (end - start)).clamp(0, 1)


def _low_end(value: Tensor, weight: Tensor) -> Tensor:
    """The mean of the lowest values, which hold a twelfth of the weight."""
    ordered, order = value.flatten().sort()
    weight = weight.flatten()[order]
    counted = weight * (1 - _rise(weight.cumsum(0) - weight / 2, 0.0, weight.sum() / 6 + 1e-9))
    return (ordered @ counted / counted.sum().clamp(min=1e-9)).clamp(min=1e-6)


def _stands_out(local: Tensor, flatness: Tensor, in_body: Tensor, positions_mm: np.ndarray) -> Tensor:
    """1 for a cell of fine anatomy, which has little coarse power but far more than the noise around it.

    Noise may stand out too: then the cells beside it are flat, or share the direction of its streaks.
    """
    amplitude = local[:, 0]
    company = functional.avg_pool2d(flatness, 3, stride=1, padding=1, count_include_pad=False)
    around = spread(local, flatness * in_body * company / amplitude, positions_mm, width_cells=2.0)
    along_streaks = _rise((local[:, 1:] * around[:, 1:]).sum(1), 0.15, 0.45)
    allowed = around[:, 0].clamp(min=1e-3) * (1 + company**2 + 4 * along_streaks)
    return _rise(amplitude / allowed, 1.25, 1.8)


def _fit_spectrum(cells: Cells, transform: CellTransform, weight: Tensor) -> Tensor:
    """Band shares that best explain the mean periodogram, by multiplicative likelihood updates.

    The flattest tissue still has some texture, which is fitted beside the bands and left out.
    """
    periodogram = (weight.flatten() @ cells.power.flatten(0, 2)).cpu().numpy().astype(float)
    responses = torch.cat([transform.band_responses, transform.anatomy_response[None]]).cpu().numpy()
    observed = periodogram + 1e-20
    observed /= observed.mean()
    shares = np.full(len(responses), 1 / len(responses))
    for _ in range(60):
        model = shares @ responses
        shares *= (responses @ (observed / model**2)) / (responses @ (1 / model))
    return torch.from_numpy(shares[:-1] / shares[:-1].sum()).to(weight)


def _whitening(transform: CellTransform, expected: Tensor) -> Tensor:
    """Bin weights that turn a cell's power into its noise variance."""
    radius = transform.radius
    # Anatomy falls steeply with frequency, so noise stands out most where power times frequency peaks.
    clarity = expected * radius * (radius > 0.1) * (radius < 0.49)
    weight = (2 * clarity / clarity.max()).clamp(max=1)
    return weight / weight.sum() / expected


def _has_noise(cells: Cells, silent: Tensor, flatness: Tensor, in_tissue: Tensor) -> Tensor:
    """Whether flat cells with noise outnumber those without. A masked-out background has no vote."""
    background = (cells.mean_hu - cells.mean_hu[:, :1, :1]).abs() < _SILENT_HU
    quiet = (silent & cells.whole & ~background) * in_tissue
    uneven = (cells.whole & ~silent) * in_tissue
    return (flatness * in_tissue).sum() > torch.maximum(quiet.sum(), 0.005 * uneven.sum())


def spread(values: Tensor, weight: Tensor, positions_mm: np.ndarray, width_cells: float = 1.1) -> Tensor:
    """Weighted local means of [slices, channels, h, w], which reach further where weight is scarce."""

    def gaussian(places: Tensor, width: float) -> Tensor:
        return torch.exp(-0.5 * ((places[:, None] - places) / width) ** 2).to(values)

    stacked = torch.cat([values * weight[:, None], weight[:, None]], 1)
    along_z = gaussian(torch.from_numpy(positions_mm), _SMOOTHING_ALONG_Z_MM)
    stacked = (along_z @ stacked.flatten(1)).view_as(stacked)
    rows, columns = (torch.arange(count, device=values.device) for count in values.shape[2:])
    total = 1e-3 * stacked.mean((2, 3), keepdim=True) + 1e-6 * stacked.mean((0, 2, 3), keepdim=True)
    for width, share in ((width_cells, 1.0), (3 * width_cells, 0.015)):
        total = total + share * gaussian(rows, width) @ stacked @ gaussian(columns, width)
    return total[:, :-1] / total[:, -1:].clamp(min=1e-20)


def _correlation_along_z(cells: Cells, whitening: Tensor, weight: Tensor, positions_mm: np.ndarray) -> Tensor:
    correlations = weight.new_zeros(2)
    indices = neighbour_indices(positions_mm, 2)
    for lag in (1, 2):
        first = (indices[:, 2 + lag] != indices[:, 2]).nonzero()[:, 0]
        if len(first) == 0:
            continue
        first = first[:: max(1, len(first) // 6)].to(weight.device)
        one, other = cells.coefficients[first], cells.coefficients[first + lag]
        both = (weight[first] * weight[first + lag]).sqrt()
        cross = (both * ((one * other) @ whitening.repeat(2))).sum()
        own = (both * ((cells.power[first] + cells.power[first + lag]) @ whitening)).sum() / 2
        correlations[lag - 1] = (cross / own.clamp(min=1e-9)).clamp(0, 1)
    return correlations
