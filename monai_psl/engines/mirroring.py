"""Mirrored batches, so that a network cannot learn the noise of a few slices by heart."""

import torch
from torch import Tensor

from monai_psl.noise.field import DIRECTION


def mirror_at_random(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """One of a square's eight symmetries, applied to "image", "label" and the maps in "noise"."""
    image, label, noise = batch["image"], batch["label"], batch["noise"].clone()
    along_axes, along_diagonals = DIRECTION.start, DIRECTION.start + 1
    *flips, transposed = (torch.rand(3) < 0.5).tolist()
    for axis in (axis for axis, flipped in zip((2, 3), flips, strict=True) if flipped):
        image, label, noise = image.flip(axis), label.flip(axis), noise.flip(axis)
        noise[:, along_diagonals] *= -1
    if transposed:
        image, label, noise = image.mT, label.mT, noise.mT
        noise[:, along_axes] *= -1
    return {**batch, "image": image, "label": label, "noise": noise}
