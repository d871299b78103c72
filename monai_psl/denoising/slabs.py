"""Cutting a scan into runs of slices that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor

from monai_psl.io import Scan
from monai_psl.noise import neighbour_indices

_MOST_SLICES = 64  # smoothing along z takes the square of this


@dataclass(frozen=True)
class Slab:
    """Consecutive slices of one of a scan's stacks."""

    scan: Scan
    stack: range
    slices: range

    def reach(self, context: int) -> range:
        """These slices and their neighbours."""
        return range(
            max(self.stack.start, self.slices.start - context),
            min(self.stack.stop, self.slices.stop + context),
        )

    def own(self, context: int) -> slice:
        """Where these slices lie in `reach`."""
        start = self.slices.start - self.reach(context).start
        return slice(start, start + len(self.slices))

    def positions_mm(self, context: int) -> np.ndarray:
        reach = self.reach(context)
        return self.scan.positions_mm[reach.start : reach.stop]

    def neighbours(self, context: int) -> Tensor:
        """For each slice, the indices in `reach` of the network's input channels."""
        return neighbour_indices(self.positions_mm(context), context)[self.own(context)]


def cut_slabs(scan: Scan, pixels: int) -> list[Slab]:
    """Slabs of near-equal length and at most `pixels`, or one slice, that never cross a stack's end."""
    longest = min(max(1, pixels // (scan.shape[1] * scan.shape[2])), _MOST_SLICES)
    slabs = []
    for stack in scan.stacks:
        count = -(-len(stack) // longest)
        edges = [len(stack) * index // count for index in range(count + 1)]
        slabs += [Slab(scan, stack, stack[a:b]) for a, b in pairwise(edges)]
    return slabs


def read_slabs(scan: Scan, pixels: int, context: int) -> Iterator[tuple[Slab, np.ndarray]]:
    """Each slab with the pixels of its `reach`. No slice is read twice."""
    held, end = np.empty((0, *scan.shape[1:]), np.float32), 0
    for slab in cut_slabs(scan, pixels):
        reach = slab.reach(context)
        held = held[len(held) - (end - reach.start) :]
        if reach.stop > end:
            held, end = np.concatenate([held, scan.read(end, reach.stop)]), reach.stop
        yield slab, held
