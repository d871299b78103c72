"""The simulated water cylinder that the phantom studies share."""

import numpy as np
import torch
from torch.nn import functional

from monai_psl.evaluation.regions import smooth
from monai_psl.noise import Kernel, simulate_scan

SIZE_PX, PIXEL_MM, KERNEL = 256, 0.7, Kernel.named("standard")
CENTRE_PX, BODY_RADIUS_PX = (SIZE_PX - 1) / 2, 120
DOSES, FULL_DOSE_NOISE_HU = (1.0, 0.5, 0.25), 15.0
# Slices this far apart are denoised alone.
SINGLE_SLICES_MM = 30.0
# A plain blur shows how much of each figure needs no denoiser.
CONTROL_BLUR_PX = 1.5
FLOOR_HU = -1024


def discs(centres: list[tuple[float, float]], radius_px: float) -> torch.Tensor:
    """Each pixel's share inside the discs."""
    fine = (torch.arange(4 * SIZE_PX) - 1.5) / 4
    inside = [torch.hypot(fine[:, None] - row, fine - column) < radius_px for row, column in centres]
    return functional.avg_pool2d(torch.stack(inside).any(0)[None].float(), 4)


def through_kernel(objects: torch.Tensor) -> torch.Tensor:
    return simulate_scan(objects, pixel_mm=PIXEL_MM, noise_hu=0, kernel=KERNEL).clean


def uniform_scan(dose: float, slices: int, seed: int = 0) -> torch.Tensor:
    water = (1000 * discs([(CENTRE_PX, CENTRE_PX)], BODY_RADIUS_PX) - 1000).expand(slices, -1, -1)
    settings = {"pixel_mm": PIXEL_MM, "noise_hu": FULL_DOSE_NOISE_HU / dose**0.5, "kernel": KERNEL}
    return simulate_scan(water, **settings, seed=round(100 * dose) + 1000 * seed).noisy


def blur(scan: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.stack([smooth(image, CONTROL_BLUR_PX) for image in scan.numpy()]))
