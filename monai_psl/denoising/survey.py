"""What is decided once for a whole scan, from a few of its slices, so that no two slabs disagree."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from monai_psl.denoising.workers import in_order
from monai_psl.io import Scan
from monai_psl.noise import NoiseField
from monai_psl.noise.fills import Clipping, without_fills
from monai_psl.noise.grain import find_grain

# The second look is for scans of which a mask has left few slices.
_SAMPLE_PIXELS = (4 * 512 * 512, 32 * 512 * 512)
_MOST_SLICES = 64


@dataclass(frozen=True)
class Survey:
    """What holds for a whole scan.

    Attributes:
        clipping: the limits of a window that was applied to the scan.
        shrink_factor: above 1 where the pixels are much finer than the noise's grain.
        noise: of the sampled slices, after shrinking; None if they show none.
    """

    clipping: Clipping = Clipping()
    shrink_factor: float = 1.0
    noise: NoiseField | None = None


def survey_scan(scan: Scan) -> Survey:
    slices, rows, columns = scan.shape
    for pixels in _SAMPLE_PIXELS:
        count = min(slices, _MOST_SLICES, max(1, pixels // (rows * columns)))
        indices = [(2 * part + 1) * slices // (2 * count) for part in range(count)]
        sample = np.concatenate([scan.read(index, index + 1) for index in indices])
        (survey,) = in_order([partial(_survey, sample)])
        if count == slices or (survey.noise is not None and survey.noise.is_from_flat_cells):
            break
    return survey


def _survey(sample: np.ndarray) -> Survey:
    clipping = Clipping.find(sample)
    shrink_factor, noise = find_grain(without_fills(torch.from_numpy(sample), clipping))
    return Survey(clipping, shrink_factor, noise if noise.level_hu > 0 else None)
