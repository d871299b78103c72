"""A ring of stacks on the training device, from which batches of patches are cut."""

import torch
from anatomy import SIZE_PX, SLICES
from stacks import Stack
from torch import Tensor
from torch.nn import functional

from monai_psl.noise import CELL_PX, neighbour_indices, sigma_map
from monai_psl.noise.field import DIRECTION, MAP_CHANNELS, SIGMA, SLICE_CORRELATION, SLICE_STEP, SPECTRUM

_CELLS = SIZE_PX // CELL_PX
_SINGLE_SLICE_SHARE = 0.45
_END_SLICES = (0.3, 0.4)  # how often the last two are drawn, beside one that has all its neighbours

# The coarsest noise passes for anatomy. In units of so low a level, its loss would swamp a batch.
_MOST_UNDERRATED = 2.5

Entry = dict[str, Tensor]


def is_noise_found(stack: Stack) -> bool:
    if stack.maps[:, SIGMA].min() <= 0:
        return False
    noise = (stack.noisy - stack.target) / sigma_map(stack.maps, (SIZE_PX, SIZE_PX))[:, 0]
    variance = (stack.weight * noise.square()).sum() / stack.weight.sum() / (1 + stack.target_variance)
    return bool(variance.sqrt() < _MOST_UNDERRATED)


def as_entry(stack: Stack, patch_px: int) -> Entry:
    """The stack as a pool holds it, with how often each patch is to be drawn."""
    weight = functional.avg_pool2d(stack.weight[SLICES // 2, None], CELL_PX)
    step_mm = float(stack.maps[0, SLICE_STEP, 0, 0])
    return {
        "images": torch.cat([stack.noisy, stack.target]),
        "weights": torch.cat([stack.weight, stack.findings_weight]).half(),
        "maps": stack.maps.flatten(0, 1),
        "corners": functional.avg_pool2d(weight, patch_px // CELL_PX, stride=1).flatten() ** 1.5 + 1e-12,
        "neighbours": neighbour_indices(step_mm * torch.arange(SLICES), 2),
        "slice_shares": torch.tensor([*_END_SLICES, *[1] * (SLICES - 4), *_END_SLICES[::-1]]),
        "has_neighbours": torch.tensor(step_mm > 0),
        "target_variance": torch.tensor(float(stack.target_variance)),
    }


class Pool:
    """All of a batch is drawn and cut at once, so that a GPU never waits for the host."""

    def __init__(self, capacity: int, patch_px: int, device: torch.device) -> None:
        self.capacity, self.patch_px, self.device = capacity, patch_px, device
        self.held: Entry = {}
        self.added = 0

    def add(self, entry: Entry) -> None:
        for name, value in entry.items():
            if name not in self.held:
                self.held[name] = value.new_empty((self.capacity, *value.shape), device=self.device)
            self.held[name][self.added % self.capacity].copy_(value, non_blocking=True)
        self.added += 1

    def batch(self, size: int) -> dict[str, Tensor]:
        held, device = self.held, self.device
        stack = torch.randint(min(self.added, self.capacity), (size,), device=device)
        single = (torch.rand(size, device=device) < _SINGLE_SLICE_SHARE) | ~held["has_neighbours"][stack]
        index = held["slice_shares"][stack].masked_fill(single[:, None], 1).multinomial(1)
        slices = index.where(single[:, None], held["neighbours"][stack, index[:, 0]])
        slices = slices.where(torch.rand(size, 1, device=device) < 0.5, slices.flip(1))

        patches = _Patches(stack, held["corners"][stack].multinomial(1), self.patch_px)
        images = patches.cut(held["images"], torch.cat([slices, SLICES + index], 1))
        weights = patches.cut(held["weights"], torch.cat([index, SLICES + index], 1)).float()
        maps = patches.cut(held["maps"], MAP_CHANNELS * index + torch.arange(MAP_CHANNELS, device=device))
        for along_z in (SLICE_CORRELATION, SLICE_STEP):
            maps[:, along_z] *= ~single[:, None, None, None]
        maps[:, DIRECTION] *= patches.direction_signs()[..., None, None]

        sigma_hu = sigma_map(maps, (self.patch_px, self.patch_px))
        target_variance = held["target_variance"][stack, None, None, None] * sigma_hu.square()
        label = torch.cat([images[:, -1:], weights[:, :1], sigma_hu, target_variance, weights[:, 1:]], 1)
        # The measured level errs, so the network must also judge it for itself.
        maps[:, SIGMA] *= torch.exp(0.07 * torch.randn(size, 1, 1, 1, device=device))
        # An exact spectrum would give away how it was measured, which says nothing about a real scan's noise.
        spectrum = maps[:, SPECTRUM] * torch.exp(0.12 * torch.randn_like(maps[:, SPECTRUM, :1, :1]))
        maps[:, SPECTRUM] = spectrum / spectrum.sum(1, keepdim=True)
        return {"image": images[:, :-1], "noise": maps, "label": label}


class _Patches:
    """A square of each of these stacks, flipped and transposed at random."""

    def __init__(self, stack: Tensor, corner: Tensor, patch_px: int) -> None:
        self.stack, self.cells = stack, patch_px // CELL_PX
        places = _CELLS - self.cells + 1
        self.top_left = torch.stack([corner // places, corner % places])
        chosen = torch.rand(3, len(stack), 1, device=stack.device) < 0.5
        self.flipped, self.transposed = chosen[:2], chosen[2]

    def cut(self, stacks: Tensor, planes: Tensor) -> Tensor:
        """From ``[stacks, planes, side, side]``, of pixels or of cells, each patch's `planes`."""
        side = stacks.shape[-1]
        along = torch.arange(self.cells * side // _CELLS, device=stacks.device)
        rows, columns = self.top_left * (side // _CELLS) + along.flip(0).where(self.flipped, along)
        offsets = side * rows[:, :, None] + columns[:, None]
        offsets = offsets.mT.where(self.transposed[..., None], offsets)
        starts = (self.stack[:, None] * stacks.shape[1] + planes) * side * side
        return stacks.take(starts[..., None, None] + offsets[:, None])

    def direction_signs(self) -> Tensor:
        """What that does to cos 2θ and sin 2θ."""
        return 1 - 2 * torch.cat([self.transposed, self.flipped[0] ^ self.flipped[1]], 1)
