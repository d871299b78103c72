"""Pixels that hold no measurement, although nothing marks them: masks, fills and clipped values."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_BLOCK_PX = 8  # noise never makes a constant square this wide
_MOST_FILL_VALUES = 3
_LONGEST_TONGUE_PX = 64
_AIR_HU = -999.5
_METAL_HU = 2900.0
_FEWEST_CLIPPED = 8
_NEAR_LIMIT_HU = 30.0


class Clipping(NamedTuple):
    """The values at which a window has cut a scan off; infinite where it has not."""

    lowest_hu: float = -np.inf
    highest_hu: float = np.inf

    @classmethod
    def find(cls, hu: np.ndarray) -> "Clipping":
        """Extremes at which pixels pile up. A scanner's own floor in air is none: its pixels are noise."""
        values = hu[np.isfinite(hu)]
        if not values.size:
            return cls()
        lowest, highest = (
            float(end) if _piles_up(values, end) else limit
            for end, limit in ((values.min(), -np.inf), (values.max(), np.inf))
        )
        return cls(lowest if lowest > _AIR_HU or highest < _METAL_HU else -np.inf, highest)

    def put_back(self, masked: Tensor, hu: Tensor) -> Tensor:
        """`masked` with the clipped pixels of `hu`. They hold no noise, but show where edges lead."""
        for limit in filter(np.isfinite, self):
            masked = masked.masked_fill(hu == limit, limit)
        return masked


def _piles_up(values: np.ndarray, end: float) -> bool:
    """Whether far more pixels have this value than the next, which is near. A fill may be far from all."""
    at_end = np.count_nonzero(values == end)
    if at_end <= _FEWEST_CLIPPED:
        return False
    near = np.count_nonzero(np.abs(values - end) < _NEAR_LIMIT_HU) - at_end
    return bool(near > 0 and at_end > _FEWEST_CLIPPED + 4 * _rivals(values, end))


def find_fills(hu: np.ndarray, clipping: Clipping | None = None) -> np.ndarray:
    """Where `hu`, `[..., rows, columns]`, is NaN, clipped, or a constant fill of any value, as a mask leaves.

    Args:
        clipping: that of the whole scan, if `hu` is a part of it.
    """
    found = ~np.isfinite(hu)
    for limit in filter(np.isfinite, clipping or Clipping.find(hu)):
        found |= hu == limit
    for index in np.ndindex(hu.shape[:-2]):
        for value in _fill_values(hu[index]):
            found[index] |= _filled_with(hu[index], value)
    return found


def without_fills(hu: Tensor, clipping: Clipping | None = None) -> Tensor:
    """`hu` with NaN wherever `find_fills` finds no measurement."""
    values = hu.numpy(force=True)
    found = find_fills(values, clipping)
    return torch.from_numpy(np.where(found, np.nan, values)).to(hu.device) if found.any() else hu


def _fill_values(hu: np.ndarray) -> list[float]:
    """The commonest values of constant blocks. In a smooth image, the next value has such blocks too."""
    grid = hu[:: _BLOCK_PX // 2, :: _BLOCK_PX // 2]
    corner = grid[1:, 1:]
    even = (corner == grid[:-1, 1:]) & (corner == grid[1:, :-1]) & (corner == grid[:-1, :-1])
    rows, columns = (_BLOCK_PX // 2 * index for index in even.nonzero())
    for down, across in ((1, 2), (2, 3), (3, 1), (2, 0), (0, 1), (4, 3)):
        same = hu[rows + down, columns + across] == hu[rows, columns]
        rows, columns = rows[same], columns[same]
    values, counts = np.unique(hu[rows, columns], return_counts=True)
    return [
        values[index]
        for index in counts.argsort(kind="stable")[::-1][:_MOST_FILL_VALUES]
        if counts[np.abs(values - values[index]) < 2.5].sum() < 1.05 * counts[index]
    ]


def _filled_with(hu: np.ndarray, value: float) -> np.ndarray:
    equal = hu == value
    if value > _AIR_HU and _is_plateau(hu, equal, value):
        return np.zeros_like(equal)
    blocks = _opened(equal)
    if not blocks.any() or np.array_equal(blocks, equal):
        return blocks
    alone = np.count_nonzero(equal & ~_beside(equal))
    if value < _AIR_HU and value == np.nanmin(hu):
        # Noisy air is clipped to this value too, pixel by pixel.
        return blocks if alone > 5e-4 * hu.size else equal
    if alone > 3 * (by_chance := _rivals(hu, value)) or by_chance <= 1:
        return equal
    # Real pixels have this value too, so only those that touch a block belong to it.
    for _ in range(_LONGEST_TONGUE_PX):
        grown = _beside(blocks, diagonal=True) & equal & ~blocks
        if not grown.any():
            break
        blocks |= grown
    return blocks


def _is_plateau(hu: np.ndarray, equal: np.ndarray, value: float) -> bool:
    """A noise-free image that was rounded leaves its even parts by steps of 1 HU. A mask has a cut edge."""
    rim = hu[_beside(equal) & ~equal]
    return bool(np.count_nonzero(np.abs(rim - value) <= 1) > rim.size / 3)


def _rivals(hu: np.ndarray, value: float) -> int:
    """How many pixels have the nearest other value, which is how many would have this one by chance."""
    others = hu[(hu < value) | (hu > value)]
    return int(np.count_nonzero(others == others[np.abs(others - value).argmin()])) if others.size else 0


def _opened(mask: np.ndarray) -> np.ndarray:
    """The union of the blocks that lie wholly in `mask`."""
    shifts = [2**power for power in range(_BLOCK_PX.bit_length() - 1)]
    corners = mask
    for shift in shifts:
        corners = corners[shift:] & corners[:-shift]
        corners = corners[:, shift:] & corners[:, :-shift]
    opened = np.zeros_like(mask)
    opened[: corners.shape[0], : corners.shape[1]] = corners
    for shift in shifts:
        opened[shift:] |= opened[:-shift]
        opened[:, shift:] |= opened[:, :-shift]
    return opened


def _beside(mask: np.ndarray, *, diagonal: bool = False) -> np.ndarray:
    beside = np.zeros_like(mask)
    beside[1:] |= mask[:-1]
    beside[:-1] |= mask[1:]
    source = mask | beside if diagonal else mask
    beside[:, 1:] |= source[:, :-1]
    beside[:, :-1] |= source[:, 1:]
    return beside
