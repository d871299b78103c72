"""One slab in memory, from which patches are cut."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from monai_psl.denoising.slabs import Slab
from monai_psl.noise import CELL_PX, drawing_maps, measure_noise
from monai_psl.noise.padding import fill_padding

_AIR_BELOW_HU = -900.0
_AIR_WEIGHT = 0.03
_TILE_CELLS = 4
_TILES_FOR_EACH_SPARED = 10


@dataclass(frozen=True)
class PatchSource:
    """A slab's pixels and measured noise.

    Attributes:
        image: the slab and its neighbouring slices, with padding filled in.
        neighbours: for each of the slab's slices, the indices in `image` of a network's input channels.
        noise: `drawing_maps` of the slab.
        valid: true for each pixel that the loss counts.
        weight: how often each cell is the middle of a patch. It stays on the CPU, so drawing never waits.
    """

    slab: Slab
    image: Tensor
    neighbours: Tensor
    noise: Tensor
    valid: Tensor
    weight: Tensor

    @classmethod
    def read(cls, slab: Slab, context: int, device: torch.device) -> PatchSource:
        reach, own = slab.reach(context), slab.own(context)
        hu = torch.from_numpy(slab.scan.read(reach.start, reach.stop)).to(device)
        field = measure_noise(hu[own], slab.positions_mm(0))
        image, valid = fill_padding(hu)[0], ~hu[own].isnan()
        mean_hu, share = (
            functional.avg_pool2d(part, CELL_PX, ceil_mode=True) for part in (image[own], valid.float())
        )
        weight = torch.where(mean_hu > _AIR_BELOW_HU, 1.0, _AIR_WEIGHT) * share * (field.level_hu > 0)
        noise = drawing_maps(hu[own], field)
        return cls(slab, image, slab.neighbours(context).to(device), noise, valid, weight.cpu())

    @property
    def pixels(self) -> int:
        return self.image.numel()

    @property
    def total_weight(self) -> float:
        return float(self._cumulative[-1])

    def only(self, cells: Tensor) -> PatchSource:
        """The same slab, in which only these cells are drawn and counted."""
        cells = cells.expand_as(self.weight)
        pixels = cells.to(self.valid.device).repeat_interleave(CELL_PX, 1).repeat_interleave(CELL_PX, 2)
        valid = self.valid & pixels[:, : self.valid.shape[1], : self.valid.shape[2]]
        return replace(self, valid=valid, weight=self.weight * cells)

    def spare_tiles(self) -> Tensor:
        """A tenth of the cells, in square tiles spread evenly over the body. Always the same ones."""
        _, rows, columns = self.weight.shape
        side = max(1, min(_TILE_CELLS, rows // 4, columns // 4))
        tiles = functional.avg_pool2d(self.weight, side, ceil_mode=True, divisor_override=1)
        order = torch.randperm(tiles.numel(), generator=torch.Generator().manual_seed(0))
        shuffled = tiles.flatten()[order]
        spared = torch.empty(tiles.numel(), dtype=torch.bool)
        spared[order] = shuffled.cumsum(0) - shuffled < tiles.sum() / _TILES_FOR_EACH_SPARED
        return spared.view_as(tiles).repeat_interleave(side, 1).repeat_interleave(side, 2)[:, :rows, :columns]

    def draw(self, count: int, patch_px: int | None) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Image, noise and validity of random patches, cut along whole cells; or of whole slices."""
        if count == 0:
            return
        _, rows, columns = self.weight.shape
        chance = torch.rand(count, dtype=torch.float64) * self.total_weight
        middles = torch.searchsorted(self._cumulative, chance, right=True).tolist()
        for middle in middles:
            index, cell = divmod(middle, rows * columns)
            parts = [self.image, self.noise[index], self.valid[index, None]]
            if patch_px is not None:
                side = patch_px // CELL_PX
                top, left = (
                    max(0, min(place - side // 2, size - side))
                    for place, size in zip(divmod(cell, columns), (rows, columns), strict=True)
                )
                parts = [
                    part[:, top * unit : (top + side) * unit, left * unit : (left + side) * unit]
                    for part, unit in zip(parts, (CELL_PX, 1, CELL_PX), strict=True)
                ]
            image, noise, valid = parts[0].index_select(0, self.neighbours[index]), parts[1], parts[2]
            if patch_px is not None and image.shape[1:] != (patch_px, patch_px):
                image, valid = _grow(image, patch_px, "replicate"), _grow(valid, patch_px, "constant")
                noise = _grow(noise, patch_px // CELL_PX, "replicate")
            yield image, noise, valid

    @cached_property
    def _cumulative(self) -> Tensor:
        return self.weight.flatten().double().cumsum(0)


def _grow(patch: Tensor, side: int, mode: str) -> Tensor:
    return functional.pad(patch, (0, side - patch.shape[2], 0, side - patch.shape[1]), mode=mode)
