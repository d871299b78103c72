"""Measure noise from the scan alone.

Cells whose low frequencies hold no more power than noise explains are flat. They give the spectrum,
and their level and direction are spread over the rest, because CT noise varies smoothly.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .cells import Cells, CellTransform, cell_transform, cut_cells
from .field import NoiseField
from .neighbours import neighbour_indices

_ANATOMY_BELOW = 0.07  # cycles per pixel
_SILENT_HU = 0.35  # just above the noise of rounding to whole HU
_TISSUE_ABOVE_HU = -500.0
_AIR_WEIGHT = 0.05
_SMOOTHING_ALONG_Z_MM = 2.5
# The cell's window blurs the spectrum, which weakens the measured direction by this factor.
_DIRECTION_RESPONSE = 0.88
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
    flatness = noise_like * _lowest_share(coarse_power / fine_power, noise_like * in_tissue, 0.4)
    spectrum = _fit_spectrum(cells, transform, flatness * in_tissue / fine_power)
    expected = spectrum @ transform.band_responses
    whitening = _whitening(transform, expected)
    moments = cells.power @ torch.cat([whitening[None], whitening * transform.harmonics]).T
    variance = moments[..., 0].clamp(min=1e-6)
    coarse_variance = coarse_power / expected[transform.radius < _ANATOMY_BELOW].mean()
    flatness = noise_like * (1 - _rise(coarse_variance / variance, 2.0, 5.0))

    # Fine anatomy passes that test, but stands out from the level around it.
    amplitude = variance.sqrt()
    around = spread(amplitude[:, None], flatness, positions_mm, width_cells=2.0)[:, 0]
    flatness = flatness * (1 - _rise(amplitude / around.clamp(min=1e-3), 1.5, 2.2))

    weight = flatness * in_tissue
    noisy = _has_noise(cells, silent, flatness, in_tissue)
    local = torch.stack([amplitude, moments[..., 1] / variance, moments[..., 2] / variance], 1)
    local = spread(local, flatness, positions_mm) * noisy
    return NoiseField(
        sigma_hu=local[:, 0],
        direction=local[:, 1:] / _DIRECTION_RESPONSE,
        flatness=flatness,
        spectrum=spectrum,
        correlation_along_z=_correlation_along_z(cells, whitening, weight / variance, positions_mm),
        tissue_sigma_hu=(local[:, 0] * weight).sum() / weight.sum().clamp(min=1e-9),
    )


def _mean_power(cells: Cells, bins: Tensor) -> Tensor:
    return cells.power @ (bins / bins.sum())


def _rise(value: Tensor, start: float, end: float) -> Tensor:
    """A soft threshold, so that a small change to a scan changes its measurement little."""
    return ((value - start) / (end - start)).clamp(0, 1)


def _lowest_share(value: Tensor, weight: Tensor, share: float) -> Tensor:
    """Weights that fall from 1 to 0 around the weighted quantile `share` of `value`."""
    order = value.flatten().argsort()
    rank = weight.flatten()[order].cumsum(0) / weight.sum().clamp(min=1e-9)
    return torch.empty_like(rank).scatter_(0, order, 1 - _rise(rank, share / 2, share * 1.5)).view_as(value)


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
    quiet = (silent & ~background) * in_tissue
    uneven = (cells.whole & ~silent) * in_tissue
    return (flatness * in_tissue).sum() > torch.maximum(quiet.sum(), 0.02 * uneven.sum())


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
