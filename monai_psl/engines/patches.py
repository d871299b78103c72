"""Random patches from any number of scans, in bounded memory."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

import torch

from monai_psl.console import Console, counted
from monai_psl.denoising.slabs import Slab, cut_slabs
from monai_psl.engines.patch_source import PatchSource
from monai_psl.engines.scans import ScanDataset
from monai_psl.engines.simulated import simulated_scans
from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io import Scan
from monai_psl.noise import CELL_PX

Batch = dict[str, Any]

_SLAB_PIXELS = 16 * 512 * 512
_FIRST_SLABS = 3
# With fewer slices than this, parts of each slice are held out instead of whole ones.
_SLICES_TO_SPARE_ONE = 20


class TrainingData(Protocol):
    """What the trainer learns from. A batch has "image", and either "label" or "valid"; and maybe "noise"."""

    def batches(self, context: int, device: torch.device) -> Iterator[Batch]:
        """Endless batches, drawn with PyTorch's global generator."""

    def held_out(self, context: int, device: torch.device) -> list[Batch]:
        """A few batches that `batches` does not learn from."""

    def describe(self) -> str:
        """The data in a few words that name no patient and no path."""


class PatchDataset:
    """Patches of noisy scans, each with its measured noise.

    Slabs are read in random order into a pool. If the scans exceed the pool, new slabs replace the oldest.

    Args:
        scans: the scans. If it has no source, simulated ones are used.
        patch_px: a patch's side, a multiple of 16. None gives whole slices, one to a batch.
        batch_size: patches in a batch.
        validation_batches: how many batches `held_out` gives.
        validation_slices: the most slices to hold out.
        pool_megapixels: bounds memory, at about 6 MB each.
        reuse: how often a slab's pixels are drawn, on average, before the next slab is read.
    """

    def __init__(
        self,
        scans: ScanDataset,
        *,
        patch_px: int | None = 64,
        batch_size: int = 16,
        validation_batches: int = 8,
        validation_slices: int = 8,
        pool_megapixels: float = 72,
        reuse: float = 1.0,
    ) -> None:
        if patch_px is None and batch_size != 1:
            raise UsageError("Whole slices may differ in size, so patch_px: null needs batch_size: 1.")
        if patch_px is not None and (patch_px < CELL_PX or patch_px % CELL_PX):
            raise UsageError(f"patch_px must be a multiple of {CELL_PX}, not {patch_px}.")
        self.scans, self.patch_px, self.batch_size = scans, patch_px, batch_size
        self.validation_batches, self.validation_slices = validation_batches, validation_slices
        self.pool_pixels, self.reuse = pool_megapixels * 1e6, reuse

    def describe(self) -> str:
        if self.scans.source is None:
            return "SIMULATED scans, because no input was given"
        return (
            f"{counted(sum(s.shape[0] for s in self._scans), 'slice')} of {counted(len(self._scans), 'scan')}"
        )

    def batches(self, context: int, device: torch.device) -> Iterator[Batch]:
        slabs = [slab for scan in self._scans for slab in cut_slabs(scan, _SLAB_PIXELS)]
        waiting = deque(slabs[index] for index in torch.randperm(len(slabs)).tolist())
        pool: deque[PatchSource] = deque()
        owed_px = 0.0
        while True:
            # Reading is paced by what has been drawn, so training starts at once and repeats exactly.
            while waiting and (owed_px <= 0 or len(pool) < _FIRST_SLABS):
                if (source := self._load(waiting.popleft(), context, device, validating=False)) is None:
                    continue
                pool.append(source)
                owed_px = self.reuse * source.pixels
                while len(pool) > _FIRST_SLABS and sum(held.pixels for held in pool) > self.pool_pixels:
                    waiting.append(pool.popleft().slab)
            batch = self._draw(list(pool))
            owed_px -= batch["valid"].numel()
            yield batch

    def held_out(self, context: int, device: torch.device) -> list[Batch]:
        slabs = self._spared or [slab for scan in self._scans for slab in cut_slabs(scan, _SLAB_PIXELS)]
        loaded = (self._load(slab, context, device, validating=True) for slab in slabs)
        sources = [source for source in loaded if source is not None]
        return [self._draw(sources) for _ in range(self.validation_batches)]

    @cached_property
    def _scans(self) -> list[Scan]:
        if self.scans.source is None:
            return simulated_scans()
        self.scans.report(Console())
        return self.scans.found.scans

    @cached_property
    def _spared(self) -> list[Slab]:
        """The held-out slices, spread evenly over the data."""
        stacks = [(scan, stack) for scan in self._scans for stack in scan.stacks]
        ends = torch.tensor([len(stack) for _, stack in stacks]).cumsum(0)
        total = int(ends[-1])
        count = min(self.validation_slices, total // (_SLICES_TO_SPARE_ONE // 2))
        spared = []
        for index in range(count if total >= _SLICES_TO_SPARE_ONE else 0):
            place = (2 * index + 1) * total // (2 * count)
            which = int((ends <= place).sum())
            scan, stack = stacks[which]
            first = stack[place - int(ends[which])]
            spared.append(Slab(scan, stack, range(first, first + 1)))
        return spared

    def _load(self, slab: Slab, context: int, device: torch.device, validating: bool) -> PatchSource | None:
        try:
            source = PatchSource.read(slab, context, device)
        except ScanError as error:
            Console().warn(f"Leaving out part of {slab.scan.label}: {error}")
            return None
        finally:
            slab.scan.close()
        if self._spared:
            spared = {other.slices.start for other in self._spared if other.scan is slab.scan}
            held = torch.tensor([index in spared for index in slab.slices])[:, None, None]
        else:
            held = source.spare_tiles()
        source = source.only(held == validating)
        return source if source.total_weight > 0 else None

    def _draw(self, sources: list[PatchSource]) -> Batch:
        if not sources:
            raise PslError(
                "There is nothing to learn from: no noise could be measured in these scans, or they are too "
                "small. Check them with `monai-psl inspect`."
            )
        shares = torch.tensor([source.total_weight for source in sources])
        chosen = torch.multinomial(shares, self.batch_size, replacement=True)
        counts = torch.bincount(chosen, minlength=len(sources)).tolist()
        patches = [
            p for source, n in zip(sources, counts, strict=True) for p in source.draw(n, self.patch_px)
        ]
        image, noise, valid = (torch.stack(part) for part in zip(*patches, strict=True))
        return {"image": image, "noise": noise, "valid": valid.float()}
