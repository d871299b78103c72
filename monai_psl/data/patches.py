"""Random patches from any number of scans, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from monai.transforms import Compose
from torch.utils.data import IterableDataset

from monai_psl.data.alignment import transformed
from monai_psl.data.patch_source import PatchSource, Sample
from monai_psl.data.scans import TrainingScans, nothing_to_learn
from monai_psl.denoising.slabs import cut_slabs
from monai_psl.errors import UsageError
from monai_psl.noise import CELL_PX

_SLAB_PIXELS, _SLAB_SLICES = 16 * 512 * 512, 64
_FIRST_SLABS = 3


class PatchDataset(IterableDataset):
    """Endless patches of noisy scans. Slabs are read in random order into a pool, where new replace old.

    A sample has these keys:

    - "image": ``[2 * context + 1, H, W]`` in HU, the slice among its neighbours.
    - "label": ``[1, H, W]``, the slice's reference if there is one, and else the slice itself.
    - "valid": ``[1, H, W]``, 1 where the loss may look.
    - "noise": ``[C, H / 16, W / 16]``, the `drawing_maps` of its measured noise.

    A spatial transform need only name "image". The other keys follow it, by its affine.

    Args:
        transform: MONAI dictionary transforms, for each sample.
        context: the neighbours that the network takes on each side.
        patch_px: a patch's side, a multiple of 16. None gives whole slices, one to a batch.
        batch_size: patches that are drawn at a time.
        pool_megapixels: bounds memory, at about 6 MB each.
    """

    def __init__(
        self,
        scans: TrainingScans,
        *,
        transform: Callable[[Any], Any] | None = None,
        context: int = 0,
        patch_px: int | None = 64,
        batch_size: int = 16,
        pool_megapixels: float = 72,
    ) -> None:
        if type(batch_size) is not int or batch_size < 1:
            raise UsageError(f"batch_size must be a positive whole number, not {batch_size!r}.")
        if patch_px is None and batch_size != 1:
            raise UsageError("Whole slices may differ in size, so patch_px: null needs batch_size: 1.")
        if patch_px is not None and (type(patch_px) is not int or patch_px < CELL_PX or patch_px % CELL_PX):
            raise UsageError(f"patch_px must be a multiple of {CELL_PX}, not {patch_px!r}.")
        self.scans, self.context, self.patch_px, self.batch_size = scans, context, patch_px, batch_size
        self.pool_pixels = pool_megapixels * 1e6
        self.transform = Compose([transform] if transform is not None else []).flatten()
        # Once a slice is split into phases, flipping or turning it would scramble them.
        self._spatial = [step for step in self.transform.transforms if not getattr(step, "runs_last", False)]
        self._last = [step for step in self.transform.transforms if step not in self._spatial]

    def __str__(self) -> str:
        return str(self.scans)

    def set_random_state(self, seed: int | None = None, state: Any = None) -> Self:
        """Seeds the transforms. Patches are drawn with PyTorch's generator."""
        self.transform.set_random_state(seed, state)
        return self

    def __iter__(self) -> Iterator[Sample]:
        slabs = [
            slab
            for scan in self.scans.scans
            for slab in cut_slabs(scan, min(_SLAB_PIXELS, _SLAB_SLICES * scan.shape[1] * scan.shape[2]))
        ]
        waiting = deque(slabs[index] for index in torch.randperm(len(slabs)).tolist())
        pool: deque[PatchSource] = deque()
        pixels_until_next_slab = 0
        while True:
            # Reading is paced by what has been drawn, so training starts at once and repeats exactly.
            while waiting and (pixels_until_next_slab <= 0 or len(pool) < _FIRST_SLABS):
                if (source := self.scans.read(waiting.popleft(), self.context, held_out=False)) is None:
                    continue
                pool.append(source)
                pixels_until_next_slab = source.pixels
                while len(pool) > _FIRST_SLABS and sum(held.pixels for held in pool) > self.pool_pixels:
                    waiting.append(pool.popleft().slab)
            for sample in self._draw(pool):
                pixels_until_next_slab -= sample["valid"].numel()
                yield from self._transformed(sample)

    def _draw(self, pool: deque[PatchSource]) -> list[Sample]:
        if not pool:
            raise nothing_to_learn()
        shares = torch.tensor([source.total_weight for source in pool])
        chosen = torch.multinomial(shares, self.batch_size, replacement=True).unique(return_counts=True)
        counts = zip(*(part.tolist() for part in chosen), strict=True)
        return [sample for index, count in counts for sample in pool[index].draw(count, self.patch_px)]

    def _transformed(self, sample: Sample) -> Iterator[Sample]:
        if not self.transform.transforms:
            yield sample
            return
        for result in transformed(sample, self._spatial):
            for step in self._last:
                result = step(result)
            yield {key: value.as_subclass(torch.Tensor) for key, value in result.items()}
