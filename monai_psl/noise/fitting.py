"""From the cells' periodograms to the noise's spectrum, level and direction."""

import math

import numpy as np
import torch
from torch import Tensor

from .cells import Cells, CellTransform
from .field import CELL_PX
from .spectrum import band_autocorrelations
from .weighting import rise

# In the quietest parts of real lungs, texture has the noise's power at about this many cycles a pixel.
_TEXTURE_EQUALS_NOISE = 0.32
_WINDOW_BLUR = 0.08  # cycles a pixel
# There, the power at the lowest frequency over that an octave higher. Noise alone has about 1.
_LUNG_COARSENESS = 2.4
_MOST_TEXTURE = 4.0  # times theirs


def mean_periodogram(cells: Cells, weight: Tensor) -> Tensor:
    return weight.flatten() @ cells.power.flatten(0, 2) + 1e-20


def fit_spectrum(periodogram: Tensor, transform: CellTransform) -> Tensor:
    """Band shares that best explain a periodogram, by multiplicative likelihood updates.

    The flattest tissue still has some texture, which is fitted beside the bands and left out.
    """
    responses = torch.cat([transform.band_responses, transform.anatomy_response[None]]).cpu().numpy()
    observed = periodogram.cpu().numpy().astype(float)
    observed /= observed.mean()
    shares = np.full(len(responses), 1 / len(responses))
    for _ in range(60):
        model = shares @ responses
        shares *= (responses @ (observed / model**2)) / (responses @ (1 / model))
    return torch.from_numpy(shares[:-1] / shares[:-1].sum()).to(periodogram)


def without_texture(periodogram: Tensor, transform: CellTransform, cell_count: Tensor) -> Tensor:
    """The noise's part in the periodogram of cells full of anatomy.

    Both have been through the same kernel, so on any kernel their ratio falls as the cube of frequency.
    """
    radius = transform.radius
    lowest, octave_up = (periodogram[(radius * CELL_PX).round() == ring].mean() for ring in (1, 2))
    in_lung = (_TEXTURE_EQUALS_NOISE**2 / (radius**2 + _WINDOW_BLUR**2)) ** 1.5
    amplitude = ((lowest / octave_up - 1) / (_LUNG_COARSENESS - 1)).clamp(0, _MOST_TEXTURE)
    # In a few cells, one strong edge can have any slope.
    amplitude = amplitude.maximum(_MOST_TEXTURE * (1 - rise(cell_count, 2, 12)))
    return periodogram / (1 + amplitude**2 * in_lung)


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
