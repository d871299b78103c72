"""Cutting a scan into runs of slices that fit in memory."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from monai_psl.io import Scan
from monai_psl.noise import neighbour_indices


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
    longest = max(1, pixels // (scan.shape[1] * scan.shape[2]))
    slabs = []
    for stack in scan.stacks:
        count = -(-len(stack) // longest)
        edges = [len(stack) * index // count for index in range(count + 1)]
        slabs += [Slab(scan, stack, stack[a:b]) for a, b in zip(edges, edges[1:], strict=False)]
    return slabs
