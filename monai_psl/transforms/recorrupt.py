"""Training pairs with independent noise, made from one noisy scan."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, Randomizable, Transform
from torch import Tensor
from torch.nn import functional

from monai_psl.noise import MAP_CHANNELS, draw_noise, sigma_map
from monai_psl.noise.field import AIR_BELOW_HU, SIGMA


class Recorrupt(Randomizable, Transform):
    """Split a batch of noisy patches y into y + α·n and y − n / α, with n a fresh draw of their noise.

    The two have independent noise, so predicting one from the other teaches denoising (Pang et al.
    2021). A smaller α keeps the input nearer the scan's own noise level, and makes the target noisier.

    Example:
        >>> image, noise, label = Recorrupt()(patches, drawing_maps)
    """

    def __init__(self, *, alpha: float = 1.0) -> None:
        if alpha <= 0:
            raise ValueError(f"alpha is {alpha}, and must be above 0")
        self.alpha = alpha
        # Seeded from torch, so that one seed repeats a whole training.
        self.R = np.random.RandomState(int(torch.randint(2**31, ())))

    def __call__(  # type: ignore[override]
        self, image: Tensor, noise: Tensor, valid: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The input, its noise maps, and the label that `RecorruptedLoss` takes.

        Args:
            image: [batch, slices, rows, columns] in HU; the middle slice is the one to denoise.
            noise: its `drawing_maps`.
            valid: [batch, 1, rows, columns], 0 where the loss must not look.
        """
        middle = image[:, image.shape[1] // 2, None]
        drawn = self.draw(image, noise)
        maps = noise[:, :MAP_CHANNELS].clone()
        maps[:, SIGMA] *= math.hypot(1, self.alpha)
        target = middle - drawn[:, image.shape[1] // 2, None] / self.alpha
        label = make_label(target, middle, maps, valid, target_variance=self.alpha**-2)
        return image + self.alpha * drawn, maps, label

    def draw(self, image: Tensor, noise: Tensor) -> Tensor:
        return draw_like(image, noise, int(self.R.randint(2**31)))


def draw_like(image: Tensor, noise: Tensor, seed: int) -> Tensor:
    """Fresh noise for a batch of slices among their neighbours, from their `drawing_maps`."""
    # Apple's GPUs lack operations that drawing needs.
    device = image.device if image.is_cuda else torch.device("cpu")
    size, generator = (image.shape[2], image.shape[3]), torch.Generator(device).manual_seed(seed)
    absent = stand_ins(image)
    slices = 1 if absent.all() else image.shape[1]
    drawn = draw_noise(noise.to(device), size, slices, generator).to(image.device)
    return torch.where(absent[..., None, None], drawn[:, slices // 2, None], drawn)


def clipped_below_hu(image: Tensor) -> Tensor:
    """``[B, 1, 1, 1]``: the scanner's lowest value, where pixels pile up at it; and else minus infinity."""
    lowest_hu = image.amin((1, 2, 3), keepdim=True)
    piled_up = (image <= lowest_hu + 0.01).float().mean((1, 2, 3), keepdim=True) > 0.005
    return torch.where(piled_up & (lowest_hu < AIR_BELOW_HU), lowest_hu, -math.inf)


def stand_ins(image: Tensor) -> Tensor:
    """``[B, slices]``: true for the middle slice, and wherever it stands in for a missing neighbour."""
    return (image == image[:, image.shape[1] // 2, None]).flatten(2).all(2)


def make_label(
    target: Tensor, scan: Tensor, maps: Tensor, valid: Tensor | None, target_variance: float
) -> Tensor:
    """`target_variance` is relative to the input's noise variance."""
    sigma_hu = sigma_map(maps, (scan.shape[2], scan.shape[3]))
    # Air is clipped, so its noise is not what was drawn; a block mean keeps this choice clear of the noise.
    block_hu = functional.interpolate(functional.avg_pool2d(scan, 8, ceil_mode=True), scan.shape[2:])
    weight = torch.where(block_hu > AIR_BELOW_HU, 1.0, 0.05) * (sigma_hu > 0)
    weight = weight if valid is None else weight * valid
    return torch.cat([target, weight, sigma_hu, target_variance * sigma_hu.square()], 1)


class Recorruptd(Randomizable, MapTransform):
    """Dictionary form of `Recorrupt`. It rewrites the image and the noise maps, and sets the label."""

    def __init__(
        self,
        keys: str = "image",
        *,
        noise_key: str = "noise",
        valid_key: str = "valid",
        label_key: str = "label",
        alpha: float = 1.0,
    ) -> None:
        MapTransform.__init__(self, keys)
        self.noise_key, self.valid_key, self.label_key = noise_key, valid_key, label_key
        self.recorrupt = Recorrupt(alpha=alpha)

    def set_random_state(
        self, seed: int | None = None, state: np.random.RandomState | None = None
    ) -> Recorruptd:
        self.recorrupt.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        (key,) = self.keys
        image, noise, label = self.recorrupt(data[key], data[self.noise_key], data.get(self.valid_key))
        return {**data, key: image, self.noise_key: noise, self.label_key: label}
