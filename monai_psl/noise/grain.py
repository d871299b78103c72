"""Slices whose pixels are much smaller than their noise's grain, seen at the grain's own scale."""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional

from .blur import block_means
from .field import AIR_BELOW_HU, CELL_PX, NoiseField
from .measure import measure_noise
from .padding import fill_padding

# Noise's mean frequency in cycles a pixel: an ordinary soft kernel's, and the least that needs no shrinking.
_USUAL, _COARSEST = 0.235, 0.165
_TRIED_FACTORS = (1, 2, 4, 8, 16)
_FEWEST_PX = 24
_MOST_LOST = 0.36  # of the noise; enlarging by repeating pixels comes just below it
_STEPS_IN_AN_OCTAVE = 3
# Of the detail from an octave lower on. Real scans at their own pixel size have over twice this.
_BEYOND_THE_KERNEL = 0.1
_ROUNDING_HU = 1.0


def find_grain(hu: Tensor) -> tuple[float, NoiseField]:
    """The factor by which to `shrink` these slices, which is usually 1, and their noise at that size.

    Args:
        hu: [slices, rows, columns] with NaN for padding. The slices need not be neighbours.
    """
    factor, field = 1.0, measure_noise(hu)
    for tried in _TRIED_FACTORS:
        if tried > 1 and min(hu.shape[1:]) < tried * _FEWEST_PX:
            break
        seen = field if tried == 1 else measure_noise(shrink(hu, tried))
        # Coarser noise than this is partly below the lowest band, and needs a smaller image to be measured.
        if seen.level_hu > 0 and seen.is_from_flat_cells and seen.mean_frequency > 0.8 * _COARSEST:
            if tried > 1 or seen.mean_frequency < _COARSEST:
                factor = min(tried * _USUAL / seen.mean_frequency, min(hu.shape[1:]) / _FEWEST_PX)
            break
    if factor > 1:
        small = shrink(hu, factor)
        seen = measure_noise(small)
        if _holds_all_detail(small, hu, seen):
            return factor, seen
    elif seen is field and field.is_from_flat_cells and field.level_hu > 0:
        return 1.0, field
    factor = _to_the_kernels_limit(hu)
    return factor, field if factor == 1 else measure_noise(shrink(hu, factor))


def _to_the_kernels_limit(hu: Tensor) -> float:
    """The largest factor that loses next to nothing. It needs no flat tissue, which a small field may lack.

    Anatomy's power falls slowly with frequency, and only the reconstruction kernel cuts it off.
    """
    in_body = hu > AIR_BELOW_HU

    @functools.cache
    def lost_hu(step: int) -> float:
        return float(_lost(shrink(hu, 2 ** (step / _STEPS_IN_AN_OCTAVE)), hu)[in_body].median())

    factor, octaves = 1.0, math.log2(min(hu.shape[1:]) / _FEWEST_PX)
    for step in range(2, int(_STEPS_IN_AN_OCTAVE * octaves) + 1):
        if lost_hu(step) < _BEYOND_THE_KERNEL * lost_hu(step + _STEPS_IN_AN_OCTAVE):
            factor = 2 ** (step / _STEPS_IN_AN_OCTAVE)
        elif not lost_hu(step) < _ROUNDING_HU:
            break
    return factor


def _lost(small: Tensor, hu: Tensor) -> Tensor:
    return (hu - resample(fill_padding(small)[0], (hu.shape[1], hu.shape[2]))).abs_().nan_to_num_(0.0)


def _holds_all_detail(small: Tensor, hu: Tensor, noise: NoiseField) -> bool:
    """At a coarse scale anatomy can pass for noise, but then its cells hold finer things too."""
    lost = functional.adaptive_avg_pool2d(_lost(small, hu), (small.shape[1], small.shape[2]))
    lost_hu, flat = block_means(lost[:, None], CELL_PX)[:, 0], noise.flat_tissue
    return bool(flat.sum() > 2 and (lost_hu * flat).sum() < _MOST_LOST * (noise.sigma_hu * flat).sum())


def shrink(hu: Tensor, factor: float) -> Tensor:
    """[slices, rows, columns] with pixels `factor` times as wide. They are NaN where most of theirs were."""
    size = (round(hu.shape[1] / factor), round(hu.shape[2] / factor))
    filled, valid = fill_padding(hu)
    small = resample(filled, size)
    if valid is None:
        return small
    return small.masked_fill_(functional.adaptive_avg_pool2d(valid.float(), size) < 0.75, math.nan)


def resample(images: Tensor, size: tuple[int, int]) -> Tensor:
    """The last two axes at another size. Unlike interpolation, this leaves the noise's spectrum as it is."""
    for new in size[::-1]:
        old = images.shape[-1]
        harmonics = torch.arange(min(old, new), device=images.device)
        # The two grids share their outer edges, not their first pixels. The taper keeps edges from ringing.
        taper = ((1 - harmonics / len(harmonics)) / 0.12).clamp(max=1)
        response = torch.polar(taper * (new / old), harmonics * (math.pi / 2 * (1 / new - 1 / old)))
        spectrum = torch.fft.rfft(torch.cat([images, images.flip(-1)], -1))[..., : len(harmonics)]
        images = torch.fft.irfft(spectrum * response, 2 * new)[..., :new].transpose(-1, -2)
    return images.contiguous()
