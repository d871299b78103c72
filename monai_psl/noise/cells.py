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
# Slices are cut up in groups that stay in the processor's cache.
_CPU_GROUP_PX = 2 * 512 * 512


@dataclass(frozen=True)
class CellTransform:
    """The windowed Fourier transform of a cell as one matrix, without the redundant bins."""

    matrix: Tensor  # [pixels, 2 * bins]: real parts, then imaginary parts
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
    parts = matrix, radius[kept], harmonics, responses[:-1], responses[-1]
    return CellTransform(*(part.to(device) for part in parts))


@dataclass(frozen=True)
class Cells:
    """Statistics of each cell, all [slices, h, w, ...]."""

    coefficients: Tensor
    power: Tensor
    mean_hu: Tensor
    whole: Tensor  # no padding, and little air clipped at the scanner's lowest value
    gaussianity: Tensor  # mean |d| / rms d of pixel differences d: 0.8 for noise, less at edges and dots


def cut_cells(hu: Tensor) -> Cells:
    group = max(1, _CPU_GROUP_PX // hu[0].numel()) if hu.is_cpu else len(hu)
    return Cells(*(torch.cat(parts) for parts in zip(*map(_describe, hu.split(group)), strict=True)))


def _describe(hu: Tensor) -> tuple[Tensor, ...]:
    missing = (0, -hu.shape[2] % CELL_PX, 0, -hu.shape[1] % CELL_PX)
    if any(missing):
        hu = functional.pad(hu, missing, value=math.nan)
    cells = hu.unfold(1, CELL_PX, CELL_PX).unfold(2, CELL_PX, CELL_PX).flatten(3)
    mean_hu = cells.mean(3)
    finite = mean_hu.isfinite()
    sample = cells[..., ::5]
    lowest_hu = sample.amin(3, keepdim=True)
    clipped = (lowest_hu[..., 0] < _CLIPPED_BELOW_HU) & (
        (sample == lowest_hu).sum(3) > 0.12 * sample.shape[3]
    )

    cells = (cells - mean_hu[..., None]).nan_to_num_(0.0, 0.0, 0.0)
    coefficients = cells @ cell_transform(hu.device).matrix
    real, imaginary = coefficients.chunk(2, 3)
    square = cells.unflatten(3, (CELL_PX, CELL_PX))
    steps = (square[..., 1:, 1:] - square[..., :-1, :-1]).flatten(3)
    gaussianity = steps.abs_().sum(3) / (steps.norm(dim=3) * (CELL_PX - 1) + 1e-6)
    power = (real * real).addcmul_(imaginary, imaginary)
    return coefficients, power, mean_hu.nan_to_num(0.0, 0.0, 0.0), finite & ~clipped, gaussianity
