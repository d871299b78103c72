"""Small things that a radiologist must not lose: faint lesions, and specks such as stones."""

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from monai_psl.noise.chance import Chance

_PIXELS_FOR_EACH_LESION = 1100
_PIXELS_FOR_EACH_SPECK = 3500


def lesions(hu: Tensor, sigma_hu: float, pixel_mm: float, step_mm: float, chance: Chance) -> Tensor:
    """Spheres in soft tissue, near the limit of what can be seen: the smaller, the denser.

    Returns their contrast in HU and where they are, from 0 to 1, as `[2, *hu.shape]`.
    """
    result = np.zeros((2, *hu.shape), np.float32)
    depth_mm = step_mm * np.arange(len(hu))[:, None, None]
    thickness_mm = step_mm * chance.uniform(0.7, 1.5)
    count = hu[0].numel() / _PIXELS_FOR_EACH_LESION * (1 + len(hu) * step_mm / 8)
    for _ in range(round(count)):
        radius_px = chance.log_uniform(1.8, 8)
        window, distance_px = _around(hu, radius_px + 3, chance)
        if not -300 < hu[(len(hu) // 2, *window)].mean() < 400:
            continue
        centre_mm = chance.uniform(-2, len(hu) * step_mm + 2 - step_mm)
        # A cross-section's radius, at three depths within each slice.
        offset_px = (depth_mm - centre_mm + thickness_mm * np.array([[-0.33], [0], [0.33]])) / pixel_mm
        section_px = np.sqrt(np.maximum(radius_px**2 - offset_px**2, 0))[..., None]
        shape = ndtr((section_px - distance_px) / chance.uniform(0.6, 1.2)) * np.minimum(section_px, 1)
        contrast_hu = sigma_hu * chance.log_uniform(0.55, 1.9) * (2.7 / radius_px) ** 0.6 * chance.sign()
        result[(0, ..., *window)] += contrast_hu * shape.mean(1)
        result[(1, ..., *window)] += shape.mean(1)
    return torch.from_numpy(result)


def specks(hu: Tensor, sigma_hu: float, chance: Chance) -> Tensor:
    """Dots one to three slices deep, mostly dense, in tissue and lung. Returns what `lesions` does."""
    result = np.zeros((2, *hu.shape), np.float32)
    for _ in range(round(hu.numel() / _PIXELS_FOR_EACH_SPECK * chance.uniform(0.3, 1.3))):
        window, distance_px = _around(hu, 4, chance)
        middle = chance.uniform(0, len(hu) - 1)
        around_hu = hu[(round(middle), *window)].mean()
        if around_hu < -950:
            continue
        depth = np.exp2(-((2 * (np.arange(len(hu)) - middle) / chance.log_uniform(0.6, 2.2)) ** 2))
        shape = (depth / depth.max())[:, None, None] * np.exp2(
            -((2 * distance_px / chance.log_uniform(1.3, 3.2)) ** 2)
        )
        sign = -1 if around_hu > -300 and chance(0.15) else 1
        result[(0, ..., *window)] += sign * sigma_hu * chance.log_uniform(3.5, 14) * shape
        result[(1, ..., *window)] += shape
    return torch.from_numpy(result)


def _around(hu: Tensor, reach_px: float, chance: Chance) -> tuple[tuple[slice, slice], np.ndarray]:
    """The window about a random place, and the distance of its pixels from there."""
    window, offsets = [], []
    for size in hu.shape[1:]:
        centre = chance.uniform(0, size - 1)
        start, stop = max(0, int(centre - reach_px)), min(size, int(centre + reach_px) + 2)
        window.append(slice(start, stop))
        offsets.append(np.arange(start, stop) - centre)
    return (window[0], window[1]), np.hypot(offsets[0][:, None], offsets[1])
