"""From the cells' periodograms to the noise's spectrum, level and direction."""

import math

import numpy as np
import torch
from torch import Tensor

from .cells import Cells, CellTransform
from .spectrum import band_autocorrelations

# The first seven bands of an ordinary soft kernel, at 0.7 to 0.8 mm pixels.
_SOFT_KERNEL_SPECTRUM = (0.09, 0.19, 0.21, 0.23, 0.16, 0.095, 0.025)


def fit_spectrum(cells: Cells, transform: CellTransform, weight: Tensor) -> Tensor:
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


def without_texture(spectrum: Tensor) -> Tensor:
    """The spectrum of cells full of anatomy, held below a soft kernel's that has the same finest bands."""
    soft = spectrum.new_tensor(_SOFT_KERNEL_SPECTRUM)
    coarse = len(soft) - 2
    ceiling = soft[:coarse] * spectrum[coarse : len(soft)].sum() / soft[coarse:].sum()
    limited = torch.cat([spectrum[:coarse].minimum(ceiling), spectrum[coarse:]]) + 1e-12
    return limited / limited.sum()


def bin_weights(transform: CellTransform, expected: Tensor, *, steepness: int, up_to: float) -> Tensor:
    """Bin weights that turn a cell's power into its noise variance.

    Anatomy falls steeply with frequency, so noise stands out most where its power times the frequency to the
    power of `steepness` peaks.
    """
    radius = transform.radius
    clarity = expected * radius**steepness * (radius > 0.1) * (radius < up_to)
    weight = (2 * clarity / clarity.max()).clamp(max=1)
    return weight / weight.sum() / expected


def level_and_direction(cells: Cells, transform: CellTransform, whitening: Tensor) -> Tensor:
    """[slices, 3, h, w], if each cell held noise alone."""
    moments = cells.power @ torch.cat([whitening[None], whitening * transform.harmonics]).T
    variance = moments[..., 0].clamp(min=1e-6)
    return torch.stack([variance.sqrt(), moments[..., 1] / variance, moments[..., 2] / variance], 1)


def roughness_of_unit_noise(spectrum: Tensor) -> Tensor:
    diagonal_correlation = spectrum @ band_autocorrelations()[:, 1, 1].to(spectrum)
    return (4 / math.pi * (1 - diagonal_correlation)).sqrt()
