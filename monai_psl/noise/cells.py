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
    step_means: Tensor  # [diagonal steps, 5]: takes their mean over the cell, and over each quarter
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
    place = torch.arange(CELL_PX)
    halves = torch.stack(
        [place < CELL_PX // 2, (place >= CELL_PX // 2 - 1) & (place < CELL_PX - 1)], 1
    ).float()
    whole = halves.amax(1, keepdim=True)
    regions = torch.cat([torch.kron(whole, whole), torch.kron(halves, halves)], 1)[: -CELL_PX - 1]
    pixel_shares, step_means = (window / window.norm()).square().flatten(), regions / regions.sum(0)
    parts = matrix, pixel_shares, step_means, radius[kept], harmonics, responses[:-1], responses[-1]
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
    transform = cell_transform(hu.device)
    sample = cells[..., ::5].nan_to_num(math.inf, math.inf)
    lowest_hu = sample.amin(3, keepdim=True)
    at_lowest = 1 - (sample - lowest_hu).nan_to_num_(1.0).sign_().mean(3)
    clipped = (lowest_hu[..., 0] < _CLIPPED_BELOW_HU) & (at_lowest > 0.12)

    # Each pixel less the one diagonally before it. The weights leave out those that wrap around a row.
    steps = (cells[..., CELL_PX + 1 :] - cells[..., : -CELL_PX - 1]).abs_()
    mean_hu = cells.mean(3)
    known, known_steps = torch.ones_like(mean_hu), torch.ones_like(mean_hu)
    cut = mean_hu.isnan().nonzero(as_tuple=True)
    if len(cut[0]):
        part = cells[cut]
        present = (part * 0 + 1).nan_to_num_(0.0)
        known[cut] = present @ transform.pixel_shares
        known_steps[cut] = (present[:, CELL_PX + 1 :] * present[:, : -CELL_PX - 1]) @ transform.step_means[
            :, 0
        ]
        mean_hu[cut] = part.nan_to_num_(0.0).sum(1) / present.sum(1).clamp(min=1)
    coefficients = (cells - mean_hu[..., None]).nan_to_num_(0.0) @ transform.matrix
    real, imaginary = coefficients.mul_(known.clamp(min=0.1).rsqrt()[..., None]).chunk(2, 3)
    power = (real * real).addcmul_(imaginary, imaginary)

    mean_steps = steps.nan_to_num_(0.0) @ transform.step_means
    roughness_hu = mean_steps[..., 0] / (known_steps + 1e-6)
    rms_step_hu = (steps.square_() @ transform.step_means[:, 0] / (known_steps + 1e-6)).sqrt()
    least_roughness_hu = mean_steps[..., 1:].amin(3).where(known > 0.999, roughness_hu).clamp(min=1e-3)
    # A mask's edge leaks power to high frequencies, so cut cells count only where whole ones are lacking.
    usable = (known > _LEAST_KNOWN) * ~clipped * (known**16).clamp(min=0.02)
    gaussianity = roughness_hu / (rms_step_hu + 1e-6)
    return coefficients, power, mean_hu, usable, gaussianity, roughness_hu, least_roughness_hu
