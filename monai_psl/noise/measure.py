"""Measure noise from the scan alone.

Cells whose low frequencies hold no more power than noise explains are flat. They give the spectrum,
and their level and direction are carried over the rest, because CT noise varies smoothly.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .cells import Cells, cut_cells
from .field import NoiseField
from .fills import without_fills
from .fitting import (
    bin_weights,
    fit_spectrum,
    level_and_direction,
    mean_periodogram,
    roughness_of_unit_noise,
    without_texture,
)
from .flat_cells import FlatCells
from .neighbours import neighbour_indices, neighbour_step_mm
from .weighting import local_mean, low_end, lower_envelope, rise

# The cell's window blurs the spectrum, which weakens the measured direction by this factor.
_DIRECTION_RESPONSE = 0.88
# With more of the variance than this in the lowest band, what was measured is a smooth pattern.
_SMOOTH_PATTERN_SHARE = 0.97
_FAR_APART_MM = 1000.0
_FEW_CELLS = 30


@torch.no_grad()
def measure_noise(
    hu: Tensor, positions_mm: ArrayLike | None = None, *, whole_scan: NoiseField | None = None
) -> NoiseField:
    """Measure the noise of slices that share one reconstruction kernel.

    Args:
        hu: [slices, rows, columns], with NaN for padding. Masks and clipped pixels count as padding.
        positions_mm: each slice's place along the normal. Without it, no slices are neighbours.
        whole_scan: the noise of the scan that these slices are part of. It settles that there is noise, and
            stands in for the spectrum where they have little flat tissue. Their fills must then be NaN.

    Example:
        >>> field = measure_noise(hu)
        >>> field.level_hu, field.pixel_correlation
    """
    positions = (
        np.arange(len(hu)) * _FAR_APART_MM if positions_mm is None else np.asarray(positions_mm, float)
    )
    hu = hu.as_subclass(Tensor).float()
    with torch.autocast(hu.device.type, enabled=False):
        return _measure(cut_cells(without_fills(hu) if whole_scan is None else hu), positions, whole_scan)


def _measure(cells: Cells, positions_mm: np.ndarray, whole_scan: NoiseField | None) -> NoiseField:
    flat = FlatCells(cells, positions_mm)
    fitted = fit_spectrum(mean_periodogram(cells, flat.first_choice / flat.fine_power), flat.transform)
    while True:
        spectrum = _trusted(fitted, flat, whole_scan)
        expected_power = spectrum @ flat.transform.band_responses
        whitening = bin_weights(flat.transform, expected_power, steepness=1, up_to=0.49)
        own = level_and_direction(cells, flat.transform, whitening)
        flatness = flat.flatness(own, expected_power)
        if flat.none_flat == 1 or flatness.sum() > 0.3:
            break
        flat.none_flat = torch.ones_like(flat.none_flat)  # the first choice was of edges
    local = _bounded(local_mean(own, flatness * flat.body_first, positions_mm), flat, flatness, spectrum)

    weight = flatness * flat.tissue_first + 0.01 * flat.none_flat * flat.body
    has_noise = bool(weight.sum() > 0)
    if whole_scan is None:
        level_hu = (local[:, 0] * weight).sum() / weight.sum().clamp(min=1e-9)
        is_pattern = bool(fitted[0] > _SMOOTH_PATTERN_SHARE)
        has_noise = flat.outweigh_silent_ones(weight, own[:, 0] < level_hu / 20) and not is_pattern
    local = local * has_noise
    return NoiseField(
        sigma_hu=local[:, 0],
        direction=local[:, 1:] / _DIRECTION_RESPONSE,
        flatness=flatness,
        flat_tissue=flatness * flat.is_tissue,
        level_weight=weight,
        spectrum=spectrum,
        correlation_along_z=_correlation_along_z(cells, whitening, weight / own[:, 0] ** 2, positions_mm),
        step_mm=neighbour_step_mm(positions_mm),
        is_from_flat_cells=bool(flat.none_flat < 0.3),
    )


def _trusted(spectrum: Tensor, flat: FlatCells, whole_scan: NoiseField | None) -> Tensor:
    """The fitted spectrum, as far as flat cells bear it out."""
    if flat.none_flat > 0:
        quietness = (low_end(flat.fine_power, flat.body) / flat.fine_power).clamp(max=1)
        quietest = mean_periodogram(flat.cells, flat.body * quietness**3 / flat.fine_power)
        bounded = fit_spectrum(without_texture(quietest, flat.transform, flat.body.sum()), flat.transform)
        spectrum = spectrum.lerp(bounded, flat.none_flat)
    if whole_scan is None:
        return spectrum
    evidence = (1 - flat.none_flat) * flat.first_choice.sum()
    return whole_scan.spectrum.to(spectrum).lerp(spectrum, evidence / (evidence + _FEW_CELLS))


def _bounded(local: Tensor, flat: FlatCells, flatness: Tensor, spectrum: Tensor) -> Tensor:
    """Where anatomy fills every cell, as in a lung, its finest grain and smoothest places bound the noise."""
    cells, transform, positions_mm = flat.cells, flat.transform, flat.positions_mm
    filled = flat.body * torch.where(flat.is_tissue, flat.none_flat, 1.0)
    if not filled.any():
        return local
    finest = bin_weights(transform, spectrum @ transform.band_responses, steepness=9, up_to=0.56)
    bound = lower_envelope(level_and_direction(cells, transform, finest), filled, positions_mm)
    if flat.none_flat > 0:
        smoothest_hu = lower_envelope(cells.least_roughness_hu[:, None], flat.body, positions_mm)[:, 0]
        bound[:, 0] = bound[:, 0].minimum(1.2 * smoothest_hu / roughness_of_unit_noise(spectrum))
    unknown = flat.none_flat * (1 - rise((flatness * flat.body_first).sum() / filled.sum(), 0.0, 0.02))
    textured = local_mean((filled * (1 - flatness))[:, None], cells.usable + 0.1, positions_mm, 0.8)[:, 0]
    excess = rise(local[:, 0] / bound[:, 0].clamp(min=1e-3), 1.05, 1.35) * rise(textured, 0.3, 0.7)
    return local.lerp(bound, excess.maximum(unknown)[:, None])


def _correlation_along_z(cells: Cells, whitening: Tensor, weight: Tensor, positions_mm: np.ndarray) -> Tensor:
    correlations = weight.new_zeros(2)
    indices = neighbour_indices(positions_mm, 2)
    for lag in (1, 2):
        first = (indices[:, 2 + lag] != indices[:, 2]).nonzero()[:, 0]
        if len(first) == 0:
            continue
        first = first[:: max(1, len(first) // 3)].to(weight.device)
        one, other = cells.coefficients[first], cells.coefficients[first + lag]
        both = (weight[first] * weight[first + lag]).sqrt()
        cross = (both * ((one * other) @ whitening.repeat(2))).sum()
        own = (both * ((cells.power[first] + cells.power[first + lag]) @ whitening)).sum() / 2
        correlations[lag - 1] = (cross / own.clamp(min=1e-9)).clamp(0, 1)
    return correlations
