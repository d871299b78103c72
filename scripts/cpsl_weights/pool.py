"""A ring of stacks, from which batches of patches are cut."""

from collections import deque

import torch
from anatomy import SIZE_PX, SLICES
from stacks import Stack
from torch import Tensor
from torch.nn import functional

from monai_psl.noise import CELL_PX, neighbour_indices, sigma_map
from monai_psl.noise.chance import Chance
from monai_psl.noise.field import DIRECTION, SIGMA, SLICE_CORRELATION, SLICE_STEP

_SINGLE_SLICE_SHARE = 0.45
_END_SLICES = (0.3, 0.4)  # how often the last two are drawn, beside one that has all its neighbours

# The coarsest noise passes for anatomy. In units of so low a level, its loss would swamp a batch.
_MOST_UNDERRATED = 2.5


class Pool:
    def __init__(self, capacity: int, patch_px: int) -> None:
        self.patch_px = patch_px
        self.entries: deque[tuple[Stack, Tensor]] = deque(maxlen=capacity)

    def add(self, stack: Stack) -> None:
        """Keep the stack, with how often each patch is to be drawn. Drop one whose noise was not found."""
        if stack.maps[:, SIGMA].min() > 0 and _true_over_measured(stack) < _MOST_UNDERRATED:
            weight = functional.avg_pool2d(stack.weight[SLICES // 2, None], CELL_PX)
            corners = functional.avg_pool2d(weight, self.patch_px // CELL_PX, stride=1).flatten() ** 1.5
            stack.weight, stack.findings_weight = stack.weight.half(), stack.findings_weight.half()
            self.entries.append((stack, corners))

    def batch(self, size: int, chance: Chance) -> dict[str, Tensor]:
        image, maps, label = map(torch.stack, zip(*(self._patch(chance) for _ in range(size)), strict=True))
        target, weight, findings_weight, target_variance = label.split(1, 1)
        sigma_hu = sigma_map(maps, (self.patch_px, self.patch_px))
        label = torch.cat([target, weight, sigma_hu, target_variance * sigma_hu.square(), findings_weight], 1)
        # The measured level errs, so the network must also judge it for itself.
        maps[:, SIGMA] *= torch.exp(0.07 * torch.randn(size, 1, 1, 1, generator=chance.generator))
        return {"image": image, "noise": maps, "label": label}

    def _patch(self, chance: Chance) -> tuple[Tensor, Tensor, Tensor]:
        stack, corners = self.entries[chance.integer(0, len(self.entries) - 1)]
        cells = self.patch_px // CELL_PX
        top, left = divmod(chance.pick(corners.numpy()), SIZE_PX // CELL_PX - cells + 1)
        rows, columns = (slice(start * CELL_PX, start * CELL_PX + self.patch_px) for start in (top, left))
        step_mm = float(stack.maps[0, SLICE_STEP, 0, 0])
        single = step_mm == 0 or chance(_SINGLE_SLICE_SHARE)
        shares = [*_END_SLICES, *[1] * (SLICES - 4), *_END_SLICES[::-1]]
        index = chance.integer(0, SLICES - 1) if single else chance.pick(shares)
        slices = [index] * 5 if single else neighbour_indices(step_mm * torch.arange(SLICES), 2)[index]
        image = stack.noisy[:, rows, columns][slices]
        maps = stack.maps[index, :, top : top + cells, left : left + cells].clone()
        if single:
            maps[SLICE_CORRELATION] = maps[SLICE_STEP] = 0
        label = [
            part[index, rows, columns].float() for part in (stack.target, stack.weight, stack.findings_weight)
        ]
        parts = [image, maps, torch.stack([*label, torch.full_like(label[0], stack.target_variance)])]

        cosine, sine = maps[DIRECTION]
        flips = [axis for axis in (1, 2) if chance(0.5)]
        transposed = chance(0.5)
        sine *= (-1) ** len(flips)
        cosine *= (-1) ** transposed
        image, maps, label = (part.flip(flips).transpose(1, 1 + transposed) for part in parts)
        return image.flip(0) if chance(0.5) else image, maps, label


def _true_over_measured(stack: Stack) -> float:
    noise = (stack.noisy - stack.target) / sigma_map(stack.maps, (SIZE_PX, SIZE_PX))[:, 0]
    return float(
        ((stack.weight * noise.square()).sum() / stack.weight.sum() / (1 + stack.target_variance)).sqrt()
    )
