"""Making the rest of a sample follow its image through spatial transforms."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor
from torch.nn import functional

from monai_psl.data.patch_source import Sample
from monai_psl.errors import UsageError
from monai_psl.noise import CELL_PX, MAP_CHANNELS
from monai_psl.noise.field import DIRECTION

_PIXEL_KEYS = ("image", "label", "valid")
_CELL_TO_PIXEL = np.array([[CELL_PX, 0, (CELL_PX - 1) / 2], [0, CELL_PX, (CELL_PX - 1) / 2], [0, 0, 1]])


def transformed(sample: Sample, steps: Sequence[Callable[[Any], Any]]) -> list[Sample]:
    """The sample after these dictionary transforms, with every key on its image's grid.

    Each key's affine records where its pixels came from. Some crops give several samples.
    """
    results = [{key: part if key == "noise" else MetaTensor(part) for key, part in sample.items()}]
    for step in steps:
        try:
            outputs = [step(result) for result in results]
        except (KeyError, ValueError, RuntimeError) as error:
            shapes = ", ".join(f"{key} {list(part.shape)}" for key, part in sample.items())
            raise UsageError(f"{type(step).__name__} failed on a sample of {shapes}: {error}") from error
        results = [_followed(one) for each in outputs for one in (each if isinstance(each, list) else [each])]
    # No stock transform knows how to turn a streak's direction, so the maps are taken as they were at first.
    return [
        {
            **{key: _plain(result[key]) for key in _PIXEL_KEYS},
            "noise": _noise_for(result["image"], sample["noise"]),
        }
        for result in results
    ]


def _followed(sample: dict[str, Any]) -> dict[str, Any]:
    image = sample["image"]
    to_source, size = _plane_affine(image), tuple(_plain(image).shape[1:])
    for key in _PIXEL_KEYS[1:]:
        part, to_own = _plain(sample[key]), np.linalg.solve(_plane_affine(sample[key]), to_source)
        if not _stays(to_own, part, size):
            part = _resampled(part, to_own, size, "zeros" if key == "valid" else "border")
            part = (part > 0.99).float() if key == "valid" else part
            sample[key] = MetaTensor(part, image.affine) if isinstance(image, MetaTensor) else part
    return sample


def _noise_for(image: Any, noise: Tensor) -> Tensor:
    to_source, cells = (
        _plane_affine(image),
        tuple(math.ceil(side / CELL_PX) for side in _plain(image).shape[1:]),
    )
    to_cells = np.linalg.solve(_CELL_TO_PIXEL, to_source @ _CELL_TO_PIXEL)
    if _stays(to_cells, noise, cells):
        return noise
    return _turned(_resampled(noise, to_cells, cells, "border"), to_source[:2, :2])


def _plain(image: Any) -> Tensor:
    return (image.as_subclass(Tensor) if isinstance(image, Tensor) else torch.as_tensor(image)).float()


def _plane_affine(image: Any) -> np.ndarray:
    """From (row, column, 1) to the same in the patch as it was cut."""
    if not isinstance(image, MetaTensor):
        return np.eye(3)
    return image.affine.numpy()[np.ix_((0, 1, -1), (0, 1, -1))]


def _stays(affine: np.ndarray, image: Tensor, size: tuple[int, ...]) -> bool:
    return image.shape[1:] == size and np.abs(affine - np.eye(3)).max() < 1e-4


def _resampled(image: Tensor, affine: np.ndarray, size: tuple[int, ...], padding: str) -> Tensor:
    theta = _to_unit_square(image.shape[1:]) @ affine @ np.linalg.inv(_to_unit_square(size))
    grid = functional.affine_grid(
        torch.from_numpy(theta[None, :2]).float(), [1, 1, *size], align_corners=False
    )
    return functional.grid_sample(image[None], grid, padding_mode=padding, align_corners=False)[0]


def _to_unit_square(size: tuple[int, ...]) -> np.ndarray:
    """From (row, column, 1) to PyTorch's (x, y, 1), which run from -1 to 1."""
    rows, columns = size
    return np.array([[0, 2 / columns, 1 / columns - 1], [2 / rows, 0, 1 / rows - 1], [0, 0, 1]])


def _turned(noise: Tensor, to_source: np.ndarray) -> Tensor:
    """The maps with their directions turned and mirrored as the image was."""
    mixing, order = _turn(tuple(to_source.round(4).flat), len(noise) - MAP_CHANNELS)
    noise[DIRECTION] = torch.einsum("ab,bhw->ahw", mixing, noise[DIRECTION])
    noise[MAP_CHANNELS:] = noise[MAP_CHANNELS:][order]
    return noise


@functools.lru_cache(maxsize=16)
def _turn(to_source: tuple[float, ...], streak_angles: int) -> tuple[Tensor, Tensor]:
    """How (cos 2θ, sin 2θ) mix, and which of the source's streak angles each new one was."""
    left, _, right = np.linalg.svd(np.reshape(to_source, (2, 2)))

    def in_source(angles: np.ndarray) -> np.ndarray:
        return np.arctan2(*(left @ right @ np.stack([np.sin(angles), np.cos(angles)])))

    axes = 2 * in_source(np.array([0, math.pi / 4]))
    step = math.pi / max(1, streak_angles)
    order = np.rint(in_source(step * np.arange(streak_angles)) / step).astype(np.int64) % max(
        1, streak_angles
    )
    return torch.tensor(np.stack([np.cos(axes), np.sin(axes)], 1)).float(), torch.from_numpy(order)
