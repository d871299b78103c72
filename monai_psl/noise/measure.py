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
from .fills import without_fills
from .fitting import bin_weights, fit_spectrum, level_and_direction, roughness_of_unit_noise, without_texture
from .neighbours import neighbour_indices, neighbour_step_mm
from .weighting import low_end, lower_envelope, rise, spread

_ANATOMY_BELOW = 0.07  # cycles per pixel
_SILENT_HU = 0.35  # just above the noise of rounding to whole HU
_TISSUE_ABOVE_HU = -500.0
_AIR_BELOW_HU = -950.0
_AIR_WEIGHT = 0.05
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
    transform = cell_transform(cells.power.device)
    coarse_power = _mean_power(cells, transform.radius < _ANATOMY_BELOW)
    fine_power = _mean_power(cells, transform.radius > 2 * _ANATOMY_BELOW).clamp(min=1e-6)
    silent = fine_power < _SILENT_HU**2
    noise_like = cells.usable * ~silent * rise(cells.gaussianity, 0.66, 0.74)
    is_tissue, is_body = cells.mean_hu > _TISSUE_ABOVE_HU, cells.mean_hu > _AIR_BELOW_HU
    in_tissue, in_body = torch.where(is_tissue, 1.0, _AIR_WEIGHT), torch.where(is_body, 1.0, 0.2)
    body = cells.usable * ~silent * is_body

    # A first spectrum, from the cells with least coarse power, says how much of it noise explains.
    coarseness = coarse_power / fine_power
    candidates = noise_like * in_tissue + 1e-4 * body
    flatness = candidates * (1 - rise(coarseness / low_end(coarseness, candidates), 2.5, 7.0))
    spectrum = fit_spectrum(cells, transform, flatness / fine_power)
    # In masked lungs, a small limb or large pixels, even those cells are full of anatomy.
    textured = _textured(cells, transform, body, positions_mm)
    lacks_tissue = 1 - rise((flatness * is_tissue * (1 - textured)).sum(), 3, 10)
    doubtful = flatness * is_body * torch.where(is_tissue, textured, lacks_tissue)
    none_flat = rise(doubtful.sum() / flatness.sum().clamp(min=1e-12), 0.2, 0.4)
    if none_flat > 0:
        quietness = (low_end(fine_power, body) / fine_power).clamp(max=1)
        quietest = fit_spectrum(cells, transform, body * quietness**3 / fine_power)
        spectrum = spectrum.lerp(without_texture(quietest), none_flat)
    if whole_scan is not None:
        evidence = (1 - none_flat) * flatness.sum()
        spectrum = whole_scan.spectrum.to(spectrum).lerp(spectrum, evidence / (evidence + _FEW_CELLS))

    expected = spectrum @ transform.band_responses
    whitening = bin_weights(transform, expected, steepness=1, up_to=0.49)
    local = level_and_direction(cells, transform, whitening)
    variance = local[:, 0].square()
    coarse_variance = coarse_power / expected[transform.radius < _ANATOMY_BELOW].mean()
    flatness = noise_like * (1 - rise(coarse_variance / variance, 2.0, 6.0))
    flatness = flatness * (1 - _stands_out(local, flatness, in_body, positions_mm))
    flatness = flatness * (1 - none_flat * textured * is_tissue)
    weight = flatness * in_tissue
    along_z = _correlation_along_z(cells, whitening, weight / variance, positions_mm)
    local = spread(local, flatness * in_body, positions_mm)

    # Where anatomy fills every cell, its finest grain and its smoothest places still bound the noise.
    bounded = body * torch.where(is_tissue, none_flat, 1.0)
    if bounded.any():
        finest = bin_weights(transform, expected, steepness=9, up_to=0.56)
        bound = lower_envelope(level_and_direction(cells, transform, finest), bounded, positions_mm, 6)
        if none_flat > 0:
            smoothest_hu = lower_envelope(cells.least_roughness_hu[:, None], body, positions_mm, 6)[:, 0]
            bound[:, 0] = bound[:, 0].minimum(1.2 * smoothest_hu / roughness_of_unit_noise(spectrum))
        unknown = 1 - rise((flatness * in_body).sum() / bounded.sum(), 0.0, 0.02)
        textured_lung = spread((bounded * (1 - flatness))[:, None], cells.usable + 0.1, positions_mm, 0.8)[
            :, 0
        ]
        excess = rise(local[:, 0] / bound[:, 0].clamp(min=1e-3), 1.05, 1.35) * rise(textured_lung, 0.3, 0.7)
        local = local.lerp(bound, excess.maximum(unknown * none_flat)[:, None])
        weight = weight + 0.01 * none_flat * body

    if whole_scan is None:
        level_hu = (local[:, 0] * weight).sum() / weight.sum().clamp(min=1e-9)
        noisy = _has_noise(cells, silent | (variance < (level_hu / 20) ** 2), weight, in_tissue)
        noisy &= spectrum[0] < _SMOOTH_PATTERN_SHARE
    else:
        noisy = weight.sum() > 0
    local = local * noisy
    return NoiseField(
        sigma_hu=local[:, 0],
        direction=local[:, 1:] / _DIRECTION_RESPONSE,
        flatness=flatness,
        flat_tissue=flatness * is_tissue,
        level_weight=weight,
        spectrum=spectrum,
        correlation_along_z=along_z,
        step_mm=neighbour_step_mm(positions_mm),
        is_from_flat_cells=bool(none_flat < 0.3),
    )


def _textured(cells: Cells, transform: CellTransform, body: Tensor, positions_mm: np.ndarray) -> Tensor:
    """1 for a cell that is much rougher than the smoothest parts of those around it, unless among streaks."""
    direction = level_and_direction(cells, transform, 1.0 * (transform.radius > 2 * _ANATOMY_BELOW))[:, 1:]
    around = spread(torch.cat([cells.least_roughness_hu[:, None].log(), direction], 1), body, positions_mm)
    streaks = rise(torch.hypot(around[:, 1], around[:, 2]), 0.45, 0.65)
    return rise(cells.roughness_hu / around[:, 0].exp(), 1.35, 1.7) * (1 - streaks)


def _mean_power(cells: Cells, bins: Tensor) -> Tensor:
    return cells.power @ (bins / bins.sum())


def _stands_out(local: Tensor, flatness: Tensor, in_body: Tensor, positions_mm: np.ndarray) -> Tensor:
    """1 for a cell of fine anatomy, which has little coarse power but far more than the noise around it.

    Noise may stand out too: then the cells beside it are flat, or share the direction of its streaks.
    """
    amplitude = local[:, 0]
    company = functional.avg_pool2d(flatness, 3, stride=1, padding=1, count_include_pad=False)
    around = spread(local, flatness * in_body * company / amplitude, positions_mm, width_cells=2.0)
    along_streaks = rise((local[:, 1:] * around[:, 1:]).sum(1), 0.15, 0.45)
    allowed = around[:, 0].clamp(min=1e-3) * (1 + company**2 + 4 * along_streaks)
    return rise(amplitude / allowed, 1.25, 1.8)


def _has_noise(cells: Cells, silent: Tensor, noisy: Tensor, in_tissue: Tensor) -> Tensor:
    """Whether flat cells with noise outweigh those without. A masked-out background has no vote."""
    background = (cells.mean_hu - cells.mean_hu[:, :1, :1]).abs() < _SILENT_HU
    votes = cells.usable * in_tissue
    return noisy.sum() > torch.maximum(
        (votes * (silent & ~background)).sum(), 0.005 * (votes * ~silent).sum()
    )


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
