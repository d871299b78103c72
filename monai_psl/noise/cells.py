"""Cut slices into cells, and take each cell's spectrum."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .field import CELL_PX
from .spectrum import anatomy_autocorrelation, band_autocorrelations, polar_frequencies

_CLIPPED_BELOW_HU = -999.5
_LEAST_KNOWN = 0.4
# Slices are cut up in groups that stay in the processor's cache.
_CPU_GROUP_PX = 2 * 512 * 512


@dataclass(frozen=True)
class CellTransform:
    """The windowed Fourier transform of a cell as one matrix, without the redundant bins."""

    matrix: Tensor  # [pixels, 2 * bins]: real parts, then imaginary parts
    pixel_shares: Tensor  # [pixels]: each one's part in the power, through the window
    quarters: Tensor  # [pixel differences, 4]: takes the mean over each quarter
    radius: Tensor  # [bins], cycles per pixel
    harmonics: Tensor  # [2, bins]: cos 2θ and sin 2θ
    band_responses: Tensor  # [BANDS, bins]: the power that each band's unit noise gives, leakage included
    anatomy_response: Tensor  # [bins]: the same for the texture of tissue


@functools.cache
def cell_transform(device: torch.device) -> CellTransform:
    window = torch.sin(math.pi * (torch.arange(CELL_PX) + 0.5) / CELL_PX)
    window = torch.outer(window, window)
    impulses = torch.eye(CELL_PX**2).view(-1, CELL_PX, CELL_PX)
    centred = impulses - (impulses * window).sum((1, 2), keepdim=True) / window.sum()
    radius, angle = polar_frequencies(CELL_PX, CELL_PX)
    kept = radius > 0
    kept[CELL_PX // 2 + 1 :, [0, -1]] = False
    spectra = torch.fft.rfft2(centred * window / window.norm())[:, kept]
    matrix = torch.cat([spectra.real, spectra.imag], 1)

    rows, columns = torch.cartesian_prod(torch.arange(CELL_PX), torch.arange(CELL_PX)).T
    autocorrelations = torch.cat([band_autocorrelations(), anatomy_autocorrelation()[None]])
    covariances = autocorrelations[:, rows[:, None] - rows, columns[:, None] - columns]
    responses = (covariances @ matrix * matrix).sum(1).unflatten(1, (2, -1)).sum(1)
    harmonics = torch.stack([torch.cos(2 * angle[kept]), torch.sin(2 * angle[kept])])
    place = torch.arange(CELL_PX - 1)
    halves = torch.stack([place < CELL_PX // 2, place >= CELL_PX // 2 - 1], 1) / (CELL_PX // 2)
    pixel_shares, quarters = (window / window.norm()).square().flatten(), torch.kron(halves, halves)
    parts = matrix, pixel_shares, quarters, radius[kept], harmonics, responses[:-1], responses[-1]
    return CellTransform(*(part.to(device) for part in parts))


@dataclass(frozen=True)
class Cells:
    """Statistics of each cell, all [slices, h, w, ...]."""

    coefficients: Tensor
    power: Tensor
    mean_hu: Tensor
    usable: Tensor  # from 1, a whole cell, to 0, one that is mostly padding or clipped air
    gaussianity: Tensor  # mean |d| / rms d of pixel differences d: 0.8 for noise, less at edges and dots
    roughness_hu: Tensor  # mean |d|
    least_roughness_hu: Tensor  # the same in the cell's smoothest quarter


def cut_cells(hu: Tensor) -> Cells:
    group = max(1, _CPU_GROUP_PX // hu[0].numel()) if hu.is_cpu else len(hu)
    return Cells(*(torch.cat(parts) for parts in zip(*map(_describe, hu.split(group)), strict=True)))


def _describe(hu: Tensor) -> tuple[Tensor, ...]:
    missing = (0, -hu.shape[2] % CELL_PX, 0, -hu.shape[1] % CELL_PX)
    if any(missing):
        hu = functional.pad(hu, missing, value=math.nan)
    cells = hu.unfold(1, CELL_PX, CELL_PX).unfold(2, CELL_PX, CELL_PX).flatten(3)
    mean_hu = cells.nanmean(3)
    sample = cells[..., ::5]
    lowest_hu = sample.amin(3, keepdim=True)
    clipped = (lowest_hu[..., 0] < _CLIPPED_BELOW_HU) & (
        (sample == lowest_hu).sum(3) > 0.12 * sample.shape[3]
    )

    square = cells.unflatten(3, (CELL_PX, CELL_PX))
    steps = (square[..., 1:, 1:] - square[..., :-1, :-1]).flatten(3).abs_()
    transform = cell_transform(hu.device)
    cells, known, known_steps = cells - mean_hu[..., None], torch.ones_like(mean_hu), steps.shape[3]
    if hu.sum().isnan():
        known, known_steps = (cells == cells).float() @ transform.pixel_shares, (steps == steps).sum(3)
        cells, steps = (
            cells.nan_to_num_(0.0).mul_(known.clamp(min=0.1).rsqrt()[..., None]),
            steps.nan_to_num_(0.0),
        )
    coefficients = cells @ transform.matrix
    real, imaginary = coefficients.chunk(2, 3)
    roughness_hu = steps.sum(3) / (known_steps + 1e-6)
    gaussianity = roughness_hu * known_steps**0.5 / (steps.norm(dim=3) + 1e-6)
    least_roughness_hu = (
        (steps @ transform.quarters).amin(3).where(known > 0.999, roughness_hu).clamp(min=1e-3)
    )
    power = (real * real).addcmul_(imaginary, imaginary)
    # A mask's edge leaks power to high frequencies, so cut cells count only where whole ones are lacking.
    usable = (known > _LEAST_KNOWN) * ~clipped * (known**16).clamp(min=0.02)
    return coefficients, power, mean_hu.nan_to_num(0.0), usable, gaussianity, roughness_hu, least_roughness_hu
