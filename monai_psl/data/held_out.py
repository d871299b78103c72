"""The slices on which a training is validated."""

from functools import cached_property

import torch
from torch.utils.data import Dataset

from monai_psl.data.patch_source import Sample
from monai_psl.data.scans import TILE_SLICES, TrainingScans, nothing_to_learn
from monai_psl.denoising.slabs import Slab

# The noise's spectrum and its correlation along z are measured over this many slices on each side.
_MEASURED_AROUND = 3


class HeldOutSlices(Dataset):
    """Whole slices, as inference gives them to a network. They are read on first use.

    The keys are `PatchDataset`'s. "valid" marks the held-out pixels, and there is a "label" only with
    references. Slices with the same "group" may share noise, and "pixel_mm" is a pixel's side.
    """

    def __init__(self, scans: TrainingScans, *, context: int = 0) -> None:
        self.scans, self.context = scans, context

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Sample:
        return self._samples[index]

    def set_random_state(self, seed: int | None = None) -> None:
        """Without this, MONAI's loader would search every scan for something to seed."""

    @cached_property
    def _samples(self) -> list[Sample]:
        samples: list[Sample] = []
        groups: dict[object, int] = {}
        for scan, indices in self.scans.validation_slices.items():
            for index in indices:
                stack = next(stack for stack in scan.stacks if index in stack)
                around = Slab(scan, stack, range(index, index + 1)).reach(_MEASURED_AROUND)
                source = self.scans.read(Slab(scan, stack, around), self.context, held_out=True)
                if source is None or not source.weight[index - around.start].any():
                    continue
                sample = source.cut(index - around.start)
                if self.scans.reference is None:
                    del sample["label"]
                group = groups.setdefault((scan, index // TILE_SLICES), len(groups))
                pixel_mm = scan.pixel_mm[0] * scan.shape[1] / source.image.shape[1]
                samples.append({**sample, "group": torch.tensor(group), "pixel_mm": torch.tensor(pixel_mm)})
        if not samples:
            raise nothing_to_learn()
        return samples
