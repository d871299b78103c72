"""Cutting a scan into runs of slices that fit in memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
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
        slabs += [Slab(scan, stack, stack[a:b]) for a, b in pairwise(edges)]
    return slabs


def read_slabs(
    scan: Scan, pixels: int, context: int, device: torch.device, *, ahead: bool
) -> Iterator[tuple[Slab, Tensor]]:
    """Each slab with the pixels of its `reach`. No slice is read twice.

    Args:
        ahead: read the next slab while the caller works on this one.
    """
    slabs = cut_slabs(scan, pixels)
    ends = [0, *(slab.reach(context).stop for slab in slabs)]
    runs = (scan.read(start, stop) if stop > start else None for start, stop in pairwise(ends))
    held = torch.empty(0, *scan.shape[1:], device=device)
    for slab, run in zip(slabs, _ahead(runs, len(slabs)) if ahead else runs, strict=True):
        kept = len(slab.reach(context)) - (0 if run is None else len(run))
        held = held[len(held) - kept :]
        if run is not None:
            fresh = torch.from_numpy(run).to(device)
            held = torch.cat([held, fresh]) if kept else fresh
        yield slab, held


def _ahead(runs: Iterator[np.ndarray | None], count: int) -> Iterator[np.ndarray | None]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, runs, None)
        for _ in range(count):
            run, coming = coming.result(), reader.submit(next, runs, None)
            yield run
