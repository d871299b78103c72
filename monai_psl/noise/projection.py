"""Parallel-beam projection and back-projection, in pixels.

The detector spans the image's diagonal, and the views span half a turn.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_CHUNK_SAMPLES = {"cpu": 1 << 21, "cuda": 1 << 27}


def view_angles(views: int, device: torch.device) -> Tensor:
    return torch.arange(views, device=device) * (math.pi / views)


def centres(count: int, device: torch.device) -> Tensor:
    """The centres of `count` equal bins between -1 and 1."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def water_equivalent(hu: Tensor) -> Tensor:
    """Attenuation relative to water's. Padding is air."""
    return (hu.nan_to_num(-1000.0) / 1000 + 1).clamp(0, 4)


def project(images: Tensor, views: int, bins: int) -> Tensor:
    """Line integrals of [slices, rows, columns], as [slices, views, bins], on a grid as coarse."""
    rows, columns = images.shape[1:]
    diagonal = math.hypot(rows, columns)
    shrink = min(1, bins / diagonal)
    coarse_size = math.ceil(rows * shrink), math.ceil(columns * shrink)
    coarse = functional.adaptive_avg_pool2d(images[None], coarse_size)
    angle = view_angles(views, images.device)[:, None, None]
    along = centres(bins, images.device) * diagonal
    across = along[:, None]
    x = (across * angle.cos() - along * angle.sin()) / columns
    y = (across * angle.sin() + along * angle.cos()) / rows
    grid = torch.stack([x, y], -1).flatten(0, 1)[None]
    samples = functional.grid_sample(coarse, grid, align_corners=False)
    return samples.sum(-1).view(len(images), views, bins) * (diagonal / bins)


def smear(sinograms: Tensor, angles: Tensor, size: tuple[int, int]) -> Tensor:
    """Each view's value at each pixel: [views, slices, *size]."""
    rows, columns = size
    diagonal = math.hypot(rows, columns)
    x = centres(columns, angles.device) * (columns / diagonal)
    y = centres(rows, angles.device)[:, None] * (rows / diagonal)
    grid = sinograms.new_zeros(len(angles), rows, columns, 2)
    grid[..., 0] = x * angles.cos()[:, None, None] + y * angles.sin()[:, None, None]
    return functional.grid_sample(sinograms.transpose(0, 1)[:, :, None], grid, align_corners=False)


def back_project(sinograms: Tensor, size: tuple[int, int]) -> Tensor:
    """The mean over the views of [slices, views, bins], as [slices, *size]."""
    slices, views, _ = sinograms.shape
    chunk = max(1, _CHUNK_SAMPLES.get(sinograms.device.type, 1 << 21) // (slices * size[0] * size[1]))
    total = sinograms.new_zeros(slices, *size)
    angles = view_angles(views, sinograms.device)
    for part, part_angles in zip(sinograms.split(chunk, 1), angles.split(chunk), strict=True):
        total += smear(part, part_angles, size).sum(0)
    return total / views
