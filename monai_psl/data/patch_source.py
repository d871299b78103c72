"""One slab in memory, from which patches are cut."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from monai_psl.denoising.slabs import Slab
from monai_psl.denoising.survey import Survey
from monai_psl.io import Scan
from monai_psl.noise import CELL_PX, drawing_maps, measure_noise
from monai_psl.noise.fills import without_fills
from monai_psl.noise.grain import shrink
from monai_psl.noise.padding import fill_padding

_AIR_BELOW_HU = -900.0
_AIR_WEIGHT = 0.03

Sample = dict[str, Tensor]


@dataclass(frozen=True)
class PatchSource:
    """A slab's pixels and measured noise.

    Attributes:
        image: the slab and its neighbouring slices, with padding filled in.
        neighbours: for each of the slab's slices, the indices in `image` of a network's input channels.
        label: the slab at full dose if that is known, and else as it is.
        noise: `drawing_maps` of the slab.
        valid: true for each pixel that the loss counts.
        weight: how often each cell is the middle of a patch.
    """

    slab: Slab
    image: Tensor
    neighbours: Tensor
    label: Tensor
    noise: Tensor
    valid: Tensor
    weight: Tensor

    @classmethod
    def read(cls, slab: Slab, context: int, survey: Survey, reference: Scan | None = None) -> PatchSource:
        reach, own = slab.reach(context), slab.own(context)

        def as_inference_sees(scan: Scan, slices: range) -> Tensor:
            hu = without_fills(torch.from_numpy(scan.read(slices.start, slices.stop)), survey.clipping)
            return shrink(hu, survey.shrink_factor) if survey.shrink_factor > 1 else hu

        hu = as_inference_sees(slab.scan, reach)
        field = measure_noise(hu[own], slab.positions_mm(0), whole_scan=survey.noise)
        image, valid = fill_padding(hu)[0], ~hu[own].isnan()
        label = image[own]
        if reference is not None:
            label = as_inference_sees(reference, slab.slices)
            valid, label = valid & ~label.isnan(), torch.where(label.isnan(), image[own], label)
        mean_hu, share = (
            functional.avg_pool2d(part, CELL_PX, ceil_mode=True) for part in (image[own], valid.float())
        )
        weight = torch.where(mean_hu > _AIR_BELOW_HU, 1.0, _AIR_WEIGHT) * share * (field.level_hu > 0)
        noise = drawing_maps(hu[own], field)
        return cls(slab, image, slab.neighbours(context), label, noise, valid, weight)

    @property
    def pixels(self) -> int:
        return self.image.numel()

    @property
    def total_weight(self) -> float:
        return float(self._cumulative[-1])

    def only(self, cells: Tensor) -> PatchSource:
        """The same slab, in which only these cells are drawn and counted."""
        cells = cells.expand_as(self.weight)
        pixels = cells.repeat_interleave(CELL_PX, 1).repeat_interleave(CELL_PX, 2)
        valid = self.valid & pixels[:, : self.valid.shape[1], : self.valid.shape[2]]
        return replace(self, valid=valid, weight=self.weight * cells)

    def draw(self, count: int, patch_px: int | None) -> Iterator[Sample]:
        """Random patches, cut along whole cells; or whole slices."""
        _, rows, columns = self.weight.shape
        chance = torch.rand(count, dtype=torch.float64) * self.total_weight
        for middle in torch.searchsorted(self._cumulative, chance, right=True).tolist():
            index, cell = divmod(middle, rows * columns)
            if patch_px is None:
                yield self.cut(index)
                continue
            side = patch_px // CELL_PX
            top, left = (
                max(0, min(place - side // 2, size - side))
                for place, size in zip(divmod(cell, columns), (rows, columns), strict=True)
            )
            yield _grown(self.cut(index, top, left, side), patch_px)

    def cut(self, index: int, top: int = 0, left: int = 0, side: int | None = None) -> Sample:
        """A square of one slice, measured in cells; by default, the whole slice."""
        side = side or max(self.weight.shape[1:])
        cells, pixels = (
            (..., slice(top * unit, (top + side) * unit), slice(left * unit, (left + side) * unit))
            for unit in (1, CELL_PX)
        )
        return {
            "image": self.image[pixels].index_select(0, self.neighbours[index]),
            "label": self.label[index, None][pixels].clone(),
            "valid": self.valid[index, None][pixels].float(),
            "noise": self.noise[index][cells].clone(),
        }

    @cached_property
    def _cumulative(self) -> Tensor:
        return self.weight.flatten().double().cumsum(0)


def _grown(sample: Sample, patch_px: int) -> Sample:
    """A patch of a slice that is smaller than `patch_px`, made up with pixels that do not count."""
    if sample["image"].shape[1:] == (patch_px, patch_px):
        return sample
    grown = {}
    for key, part in sample.items():
        side = patch_px // CELL_PX if key == "noise" else patch_px
        missing = (0, side - part.shape[2], 0, side - part.shape[1])
        grown[key] = functional.pad(part, missing, mode="constant" if key == "valid" else "replicate")
    return grown
