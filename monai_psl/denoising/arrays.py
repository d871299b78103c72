"""Images in memory as scans, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from monai_psl.errors import UsageError
from monai_psl.io import ArrayScan
from monai_psl.io.scan import Domain
from monai_psl.io.volume import slice_axis

# Without a spacing, pixels are of a usual size and slices are too far apart to be neighbours.
_UNKNOWN_SPACING_MM = (1000.0, 0.7, 0.7)


class ArrayImage:
    """An array or tensor, as one scan for each of its channels.

    Args:
        image: ``[rows, columns]`` or ``[slices, rows, columns]``; or, in MONAI's layout, ``[X, Y]``,
            ``[1, X, Y]``, ``[X, Y, Z]`` or ``[C, X, Y, Z]``.
        monai_layout: true for a `MetaTensor` in any case.
        domain: in HU, values that scanners use for padding are left as they are.
        spacing_mm: one for each spatial axis, in the image's order. A `MetaTensor` has its own.
    """

    def __init__(
        self, image: Any, *, monai_layout: bool, domain: Domain, spacing_mm: Sequence[float] | None = None
    ) -> None:
        if not isinstance(image, np.ndarray | torch.Tensor):
            raise UsageError(f"Expected a path, an array or a tensor, not a {type(image).__name__}.")
        self.image: Any = image
        monai_layout = monai_layout or _is_meta_tensor(image)
        if not 2 <= image.ndim <= 3 + monai_layout or 0 in image.shape:
            layouts = (
                "[C, X, Y] or [C, X, Y, Z]" if monai_layout else "[rows, columns] or [slices, rows, columns]"
            )
            raise UsageError(f"An image must be {layouts}, not {list(image.shape)}.")
        flat = image.ndim == 2 or (monai_layout and image.ndim == 3 and image.shape[0] == 1)
        dimensions = 2 if flat else 3
        if spacing_mm is None and _is_meta_tensor(image):
            spacing_mm = image.affine[:-1, :dimensions].norm(dim=0).tolist()
        if spacing_mm is not None and (len(spacing_mm) != dimensions or not all(s > 0 for s in spacing_mm)):
            raise UsageError(f"spacing_mm must be {dimensions} positive numbers, not {spacing_mm}.")

        sizes = tuple(image.shape[-dimensions:])
        axes = _scan_axes(image, sizes, spacing_mm) if monai_layout else tuple(range(dimensions))
        self._order = (0, *(1 + axis for axis in axes))
        known = () if spacing_mm is None else tuple(spacing_mm[axis] for axis in axes)
        step_mm, *pixel_mm = _UNKNOWN_SPACING_MM[: 3 - len(known)] + known
        values = image.detach().float().cpu().numpy() if isinstance(image, torch.Tensor) else image
        values = values.reshape(-1, *sizes).transpose(self._order)
        self._sizes, self._volumes = values.shape, values[:, None] if flat else values
        positions_mm = step_mm * np.arange(self._volumes.shape[1])
        self.scans = [
            ArrayScan(volume, pixel_mm=pixel_mm, positions_mm=positions_mm, domain=domain)
            for volume in self._volumes
        ]

    def empty(self) -> torch.Tensor:
        """Room for a result: ``[channel, slice, row, column]``."""
        return torch.from_numpy(np.empty(self._volumes.shape, np.float32))

    def like(self, volumes: torch.Tensor) -> Any:
        """A result in the original's type, layout and metadata. NaN takes the original's value."""
        values = volumes.numpy()
        if volumes.sum().isnan():
            np.copyto(values, self._volumes, casting="unsafe", where=volumes.isnan().numpy())
        values = values.reshape(self._sizes).transpose(np.argsort(self._order)).reshape(self.image.shape)
        values = np.ascontiguousarray(values)
        if isinstance(self.image, np.ndarray):
            return values
        tensor = torch.from_numpy(values).to(self.image.device)
        return type(self.image)(tensor).copy_meta_from(self.image) if _is_meta_tensor(self.image) else tensor


def _is_meta_tensor(image: Any) -> bool:
    """Told without importing MONAI, which takes seconds."""
    return isinstance(image, torch.Tensor) and hasattr(image, "copy_meta_from")


def _scan_axes(image: Any, sizes: tuple[int, ...], spacing_mm: Sequence[float] | None) -> tuple[int, ...]:
    """The slice, row and column axes of an image in MONAI's layout, as they would be in a file."""
    if len(sizes) == 2:
        return (1, 0)
    known = _is_meta_tensor(image) and spacing_mm is not None
    across = slice_axis(sizes, spacing_mm or (), image.affine.numpy()) if known else 2
    return (across, *(axis for axis in (2, 1, 0) if axis != across))
