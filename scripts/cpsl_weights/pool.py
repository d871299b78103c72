"""A ring of stacks on the device, from which batches are cut without leaving it."""

import torch
from stacks import SLICES, Stack
from torch import Tensor
from torch.nn import functional

from monai_psl.noise import CELL_PX, MAP_CHANNELS, sigma_map
from monai_psl.noise.field import SIGMA

_CORNERS = 128


class Pool:
    def __init__(self, capacity: int, size_px: int, patch_px: int, device: torch.device) -> None:
        self.patch_px = patch_px
        cells = size_px // CELL_PX
        self.clean, self.noisy = torch.zeros(2, capacity, SLICES, size_px, size_px, device=device)
        self.maps = torch.zeros(capacity, SLICES, MAP_CHANNELS, cells, cells, device=device)
        self.corners = torch.zeros(capacity, _CORNERS, dtype=torch.long, device=device)
        self.filled = torch.zeros((), device=device)
        self.added = 0

    def add(self, stack: Stack) -> None:
        slot = self.added % len(self.clean)
        self.clean[slot], self.noisy[slot], self.maps[slot] = stack.clean, stack.noisy, stack.maps
        body = functional.avg_pool2d((stack.clean[:1] > -400).float(), CELL_PX)
        chance = functional.avg_pool2d(body, self.patch_px // CELL_PX, stride=1).flatten() ** 1.5 + 0.01
        self.corners[slot] = torch.multinomial(chance, _CORNERS, replacement=True)
        self.added += 1
        self.filled.fill_(min(self.added, len(self.clean)))

    def batch(self, size: int) -> dict[str, Tensor]:
        """Image, noise maps and label, as `RecorruptedLoss` takes them."""
        device = self.clean.device
        draws = torch.rand(3, size, device=device) * 0.99999
        stack, index = (draws[0] * self.filled).long(), (draws[1] * SLICES).long()
        corner = self.corners[stack, (draws[2] * _CORNERS).long()]
        across = (self.clean.shape[-1] - self.patch_px) // CELL_PX + 1
        top, left = corner // across, corner % across

        def patches(images: Tensor, side: int, step: int) -> Tensor:
            return images.unfold(-2, side, step).unfold(-2, side, step)

        image = patches(self.noisy, self.patch_px, CELL_PX)[stack, index, top, left][:, None]
        clean = patches(self.clean, self.patch_px, CELL_PX)[stack, index, top, left]
        maps = patches(self.maps, self.patch_px // CELL_PX, 1)[stack, index, :, top, left]
        maps[:, SIGMA] *= torch.exp(0.06 * torch.randn(size, 1, 1, 1, device=device))
        sigma_hu = sigma_map(maps, (self.patch_px, self.patch_px))[:, 0]
        # Soft tissue is read in the narrowest window, so errors show most there.
        weight = 0.05 + 0.25 * (clean > -950) + 0.7 * ((clean > -250) & (clean < 350))
        label = torch.stack([clean, weight * (sigma_hu > 1), sigma_hu, torch.zeros_like(clean)], 1)
        return {"image": image, "noise": maps, "label": label}
