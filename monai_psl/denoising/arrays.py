"""Images in memory as scans, and back."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from monai_psl.errors import UsageError
from monai_psl.io import ArrayScan, slice_axis
from monai_psl.io.encoding import Scale
from monai_psl.io.scan import Domain

# Without a spacing, pixels are of a usual size and slices are too far apart to be neighbours.
_UNKNOWN_SPACING_MM = (1000.0, 0.7, 0.7)
# A first axis of three that is longer than this is a side of the image.
_MOST_CHANNELS = 16


class ArrayImage:
    """An array or tensor, as one scan for each of its channels.

    Args:
        image: ``[rows, columns]`` or ``[slices, rows, columns]``; or, in MONAI's layout, ``[X, Y]``,
            ``[C, X, Y]``, ``[X, Y, Z]`` or ``[C, X, Y, Z]``.
        monai_layout: true for a `MetaTensor` in any case.
        domain: in HU, values that scanners use for padding are left as they are.
        spacing_mm: one for each spatial axis, in the image's order. A `MetaTensor` has its own.
        scale: slope and intercept to HU. Results are then in the image's own units.
    """

    def __init__(
        self,
        image: Any,
        *,
        monai_layout: bool,
        domain: Domain,
        spacing_mm: Sequence[float] | None = None,
        scale: Scale | None = None,
    ) -> None:
        if not isinstance(image, np.ndarray | torch.Tensor):
            raise UsageError(f"Expected a path, an array or a tensor, not a {type(image).__name__}.")
        self.image: Any = image
        monai_layout = monai_layout or is_meta_tensor(image)
        if not 2 <= image.ndim <= 3 + monai_layout or 0 in image.shape:
            layouts = (
                "[C, X, Y] or [C, X, Y, Z]" if monai_layout else "[rows, columns] or [slices, rows, columns]"
            )
            raise UsageError(f"An image must be {layouts}, not {list(image.shape)}.")
        flat = image.ndim == 2 or (monai_layout and image.ndim == 3 and _has_channels(image))
        dimensions = 2 if flat else 3
        if spacing_mm is None and is_meta_tensor(image):
            spacing_mm = cast(Any, image).affine[:-1, :dimensions].norm(dim=0).tolist()
        if spacing_mm is not None:
            spacing_mm = _checked_spacing(spacing_mm, dimensions)
        if isinstance(image, torch.Tensor) and (image.is_complex() or image.dtype == torch.bool):
            raise UsageError(f"An image must hold real numbers, not {image.dtype}.")

        sizes = tuple(image.shape[-dimensions:])
        axes = _monai_axes(image, sizes, spacing_mm) if monai_layout else _array_axes(sizes, spacing_mm)
        self._order = (0, *(1 + axis for axis in axes))
        known = () if spacing_mm is None else tuple(spacing_mm[axis] for axis in axes)
        step_mm, *pixel_mm = _UNKNOWN_SPACING_MM[: 3 - len(known)] + known
        values = image.detach().float().cpu().numpy() if isinstance(image, torch.Tensor) else image
        values = values.reshape(-1, *sizes).transpose(self._order)
        self._sizes, self._volumes = values.shape, values[:, None] if flat else values
        positions_mm = step_mm * np.arange(self._volumes.shape[1])
        self._scale = scale
        self.scans = [
            ArrayScan(volume, pixel_mm=pixel_mm, positions_mm=positions_mm, domain=domain, scale=scale)
            for volume in self._volumes
        ]

    def empty(self) -> np.ndarray:
        """Room for a result: ``[channel, slice, row, column]``."""
        return np.empty(self._volumes.shape, np.float32)

    def like(self, volumes: ArrayLike) -> Any:
        """A result in the original's type, layout and metadata. NaN takes the original's value."""
        values = np.asarray(volumes)
        if self._scale is not None:
            for scan, volume in zip(self.scans, values, strict=True):
                for index, source in enumerate(scan.stored(0, len(volume))):
                    hu = np.where(
                        np.isnan(volume[index]), scan.encoding(index).rescale(source), volume[index]
                    )
                    volume[index] = scan.encoding(index).encode(hu, source)
        elif np.isnan(values.sum()):
            np.copyto(values, self._volumes, casting="unsafe", where=np.isnan(values))
        return self.shaped(values)

    def shaped(self, volumes: ArrayLike) -> Any:
        """These very values, in the original's type, layout and metadata."""
        values = np.reshape(volumes, self._sizes).transpose(np.argsort(self._order)).reshape(self.image.shape)
        values = np.ascontiguousarray(values)
        if isinstance(self.image, np.ndarray):
            return values
        tensor = torch.from_numpy(values).to(self.image.device)
        return type(self.image)(tensor).copy_meta_from(self.image) if is_meta_tensor(self.image) else tensor


def is_meta_tensor(image: Any) -> bool:
    """Told without importing MONAI, which takes seconds."""
    return isinstance(image, torch.Tensor) and hasattr(image, "copy_meta_from")


def _checked_spacing(spacing_mm: Any, dimensions: int) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        steps_mm = tuple(map(float, spacing_mm))
        if len(steps_mm) == dimensions and all(0 < step_mm < math.inf for step_mm in steps_mm):
            return steps_mm
    raise UsageError(f"spacing_mm must be {dimensions} positive numbers, not {spacing_mm}.")


def _has_channels(image: Any) -> bool:
    """Whether three axes in MONAI's layout are ``[C, X, Y]`` rather than ``[X, Y, Z]``."""
    loaded = [int(side) for side in image.meta.get("spatial_shape", ())] if is_meta_tensor(image) else []
    if len(image) > 1 and loaded == list(image.shape):
        return False
    if len(image) <= _MOST_CHANNELS or loaded == list(image.shape[1:]):
        return True
    if not is_meta_tensor(image):
        raise UsageError(
            f"An image of {list(image.shape)} may be [C, X, Y] or [X, Y, Z]. Give a volume a channel axis, "
            f"as [1, X, Y, Z], or give at most {_MOST_CHANNELS} channels at a time."
        )
    return False


def _monai_axes(image: Any, sizes: tuple[int, ...], spacing_mm: Sequence[float] | None) -> tuple[int, ...]:
    """The slice, row and column axes of an image in MONAI's layout."""
    if len(sizes) == 2:
        return (1, 0)
    affine = image.affine.cpu().numpy() if is_meta_tensor(image) else None
    return _as_in_a_file(2 if spacing_mm is None else slice_axis(sizes, spacing_mm, affine))


def _array_axes(sizes: tuple[int, ...], spacing_mm: Sequence[float] | None) -> tuple[int, ...]:
    """Slices come first, unless the spacing says otherwise, as it does for nibabel's ``[X, Y, Z]``."""
    if len(sizes) == 2:
        return (0, 1)
    if spacing_mm is not None and not math.isclose(*spacing_mm[1:], rel_tol=1e-3):
        across = slice_axis(sizes, spacing_mm, default=0)
        return _as_in_a_file(across) if across else (0, 1, 2)
    undecided = spacing_mm is None or math.isclose(*spacing_mm[:2], rel_tol=1e-3)
    if undecided and sizes[0] == sizes[1] != sizes[2] and sizes[0] > _MOST_CHANNELS:
        warnings.warn(
            f"monai-psl: an array of {list(sizes)} is taken as [slices, rows, columns]. "
            "If its axes are [X, Y, Z], transpose it.",
            stacklevel=4,
        )
    return (0, 1, 2)


def _as_in_a_file(across: int) -> tuple[int, ...]:
    return (across, *(axis for axis in (2, 1, 0) if axis != across))
