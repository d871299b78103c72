"""How each cell's noise is shared among the directions, finely enough to draw long streaks.

A cell is too small to show that. The scan's own projections do: a ray's variance grows as
exp(γ × its line integral). γ is fitted to the measured direction, which also corrects the rest.
"""

import numpy as np
import torch
from torch import Tensor

from .field import NoiseField
from .projection import project, smear, view_angles, water_equivalent
from .weighting import local_mean

STREAK_ANGLES = 48
_DETECTOR_BINS = 64
# The log-variance of the longest ray over that of a ray through air.
_LOG_VARIANCE_RANGES = (0.0, 2.0, 4.0, 6.0, 8.0, 11.0)


@torch.no_grad()
def drawing_maps(hu: Tensor, field: NoiseField) -> Tensor:
    """`field.maps()`, followed by the relative power at each of `STREAK_ANGLES` frequency angles."""
    angles = view_angles(STREAK_ANGLES, hu.device)
    harmonics = torch.stack([torch.cos(2 * angles), torch.sin(2 * angles)])
    sinograms = project(water_equivalent(hu.as_subclass(Tensor)), STREAK_ANGLES, _DETECTOR_BINS)
    sinograms = sinograms / sinograms.amax((1, 2), keepdim=True).clamp(min=1e-6)
    lengths = smear(sinograms, angles, (field.sigma_hu.shape[1], field.sigma_hu.shape[2])).transpose(0, 1)
    far_apart_mm = np.arange(len(hu)) * 1000.0

    def mismatch(log_power: Tensor) -> Tensor:
        direction = torch.einsum("sahw,ca->schw", log_power.softmax(1), harmonics)
        return field.direction - local_mean(direction, field.flatness, far_apart_mm)

    errors = [
        (mismatch(scale * lengths).square().sum(1) * field.flatness).sum((1, 2))
        for scale in _LOG_VARIANCE_RANGES
    ]
    best_range = lengths.new_tensor(_LOG_VARIANCE_RANGES)[torch.stack(errors).argmin(0)]
    log_power = best_range[:, None, None, None] * lengths
    for _ in range(2):
        log_power = log_power + 2 * torch.einsum("schw,ca->sahw", mismatch(log_power), harmonics)
    return torch.cat([field.maps(), log_power.softmax(1) * STREAK_ANGLES], 1)
