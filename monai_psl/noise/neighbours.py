"""Which slices are near enough to show the same anatomy."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

NEIGHBOUR_REACH_MM = 5.1
_SAME_PLACE_MM = 0.01


def neighbour_indices(positions_mm: ArrayLike, context: int) -> Tensor:
    """For each slice, the indices of the slices from `context` before it to `context` after it.

    A slice stands in for any neighbour that is missing, too far away, or at its own position.
    """
    positions = np.asarray(positions_mm, dtype=np.float64)
    own = np.arange(len(positions))[:, None]
    wanted = own + np.arange(-context, context + 1)
    present = wanted.clip(0, len(positions) - 1)
    distance_mm = np.abs(positions[present] - positions[own])
    near = (present == wanted) & (distance_mm > _SAME_PLACE_MM) & (distance_mm <= NEIGHBOUR_REACH_MM)
    return torch.from_numpy(np.where(near, present, own))


def neighbour_step_mm(positions_mm: ArrayLike) -> float:
    """The usual distance between slices that are neighbours; 0 if none are."""
    steps_mm = np.abs(np.diff(np.asarray(positions_mm, dtype=np.float64)))
    steps_mm = steps_mm[(steps_mm > _SAME_PLACE_MM) & (steps_mm <= NEIGHBOUR_REACH_MM)]
    return float(np.median(steps_mm)) if len(steps_mm) else 0.0
