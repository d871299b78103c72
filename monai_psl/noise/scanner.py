"""A simulated scanner: Poisson noise in the projections, then filtered back-projection."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from monai_psl.errors import UsageError

from .draw import slice_mixing
from .projection import back_project, centres, project, water_equivalent
from .spectrum import polar_frequencies

_BINS_PER_PIXEL = 2
_VIEWS_PER_PIXEL = 1.125
# Photon counts vary slowly, so the line integrals that set them are taken on a coarse grid.
_COARSE_VIEWS, _COARSE_BINS = 120, 160


@dataclass(frozen=True)
class Kernel:
    """A reconstruction kernel: the ramp times (1 + boost·u²)·2^(-u^steepness), u = f / cutoff."""

    cutoff_per_mm: float
    boost: float = 0.0
    steepness: float = 2.5

    @staticmethod
    def named(name: str) -> "Kernel":
        if name not in KERNELS:
            raise UsageError(f"There is no kernel {name!r}. Choose from {', '.join(KERNELS)}.")
        return KERNELS[name]

    def mtf(self, frequency_per_mm: Tensor) -> Tensor:
        relative = frequency_per_mm / self.cutoff_per_mm
        return (1 + self.boost * relative**2) * torch.exp2(-(relative**self.steepness))


KERNELS = {
    "soft": Kernel(0.33),
    "standard": Kernel(0.42),
    "sharp": Kernel(0.55, boost=0.6, steepness=3.0),
    "ramp": Kernel(0.72, steepness=16.0),
}


@dataclass(frozen=True)
class Scanner:
    """What decides how noise varies over a slice, and how strong its streaks are.

    Attributes:
        water_per_mm: water's attenuation coefficient.
        bowtie: the filter's attenuation, as a line integral, at the image's edge.
        modulation: how far tube current follows the patient's thickness, from 0 to 1.
        view_blur: the share of each view that comes from either neighbour as the gantry turns.
    """

    water_per_mm: float = 0.019
    bowtie: float = 2.0
    modulation: float = 0.3
    view_blur: float = 0.1


class SimulatedScan(NamedTuple):
    clean: Tensor
    noisy: Tensor


@torch.no_grad()
def simulate_scan(
    phantom: Tensor,
    *,
    pixel_mm: float = 0.75,
    noise_hu: float = 30.0,
    kernel: Kernel = KERNELS["soft"],
    overlap: float = 0.0,
    scanner: Scanner | None = None,
    seed: int = 0,
) -> SimulatedScan:
    """Scan `phantom`, [slices, rows, columns] in HU.

    Back-projection is linear, so the noisy scan is the phantom seen through the kernel, which is
    `clean`, plus the reconstruction of the projections' error.

    Args:
        noise_hu: the median noise in the body, which sets the number of photons.
        overlap: the share of its thickness that a slice has in common with the next.
    """
    rows, columns = phantom.shape[1:]
    margin = 8
    padded = functional.pad(phantom[None], (margin,) * 4, mode="replicate")[0]
    radius, _ = polar_frequencies(*padded.shape[1:])
    blurred = torch.fft.irfft2(
        torch.fft.rfft2(padded) * kernel.mtf(radius / pixel_mm).to(padded), padded.shape[1:]
    )
    clean = blurred[:, margin : margin + rows, margin : margin + columns].contiguous()
    generator = torch.Generator(phantom.device).manual_seed(seed)
    noise = reconstructed_noise(phantom, pixel_mm, noise_hu, kernel, overlap, scanner or Scanner(), generator)
    return SimulatedScan(clean, clean + noise)


def reconstructed_noise(
    hu: Tensor,
    pixel_mm: float,
    noise_hu: float,
    kernel: Kernel,
    overlap: float,
    scanner: Scanner,
    generator: torch.Generator,
) -> Tensor:
    """The noise, in HU, of scanning the anatomy `hu`; see `simulate_scan`."""
    if noise_hu == 0:
        return torch.zeros_like(hu)
    slices, rows, columns = hu.shape
    diagonal = math.hypot(rows, columns)
    views, bins = round(_VIEWS_PER_PIXEL * max(rows, columns)), round(_BINS_PER_PIXEL * diagonal)
    water_per_px = scanner.water_per_mm * pixel_mm
    log_loss = _log_photon_loss(hu, water_per_px, scanner)

    frequency = torch.fft.rfftfreq(bins, d=diagonal / bins, device=hu.device)
    response = frequency * kernel.mtf(frequency / pixel_mm) * (1000 * math.pi / water_per_px)
    interpolation_power = (2 + torch.cos(2 * math.pi * frequency * diagonal / bins)) / 3
    variance_gain = (response**2 * interpolation_power).mean() / views
    photons = variance_gain * _median_in_body(back_project(log_loss.exp(), (32, 32)), hu) / noise_hu**2

    log_loss = functional.interpolate(log_loss[None], (views, bins), mode="bilinear")[0]
    expected = photons * torch.exp(-log_loss)
    # Scanners floor their counts before the logarithm; torch's Poisson overflows past 1e9.
    expected = expected.clamp(4.0, 1e9)
    error = torch.log(expected / torch.poisson(expected, generator).clamp(min=1)) - 0.5 / expected
    error[:, 1:-1] = error[:, 1:-1].lerp((error[:, :-2] + error[:, 2:]) / 2, 2 * scanner.view_blur)
    lags = torch.arange(1.0, slices + 1, device=hu.device)
    mixing = slice_mixing((1 - lags * (1 - overlap)).clamp(min=0), slices)
    error = (mixing @ error.flatten(1)).view_as(error)
    return back_project(torch.fft.irfft(torch.fft.rfft(error) * response, bins), (rows, columns))


def _log_photon_loss(hu: Tensor, water_per_px: float, scanner: Scanner) -> Tensor:
    integrals = project(water_equivalent(hu), _COARSE_VIEWS, _COARSE_BINS) * water_per_px
    bowtie = scanner.bowtie * (2 * centres(_COARSE_BINS, hu.device) ** 2).clamp(max=1)
    loss = integrals + bowtie - scanner.modulation * integrals.amax(2, keepdim=True)
    return loss - loss.amax()


def _median_in_body(coarse: Tensor, hu: Tensor) -> Tensor:
    density = functional.adaptive_avg_pool2d(water_equivalent(hu), (coarse.shape[1], coarse.shape[2]))
    return coarse[density >= min(0.5, float(density.max()))].median()
