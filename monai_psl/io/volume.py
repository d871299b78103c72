"""What the formats that keep a scan in one array have in common."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from monai_psl.io.derivation import Mark
from monai_psl.io.encoding import Encoding
from monai_psl.io.problems import NotEligible, check_size, reading
from monai_psl.io.scan import LPS_TO_RAS, Scan
from monai_psl.io.sink import Sink
from monai_psl.io.sources import SourceFile

_THIN_SLAB_SLICES = 16
_CACHE_BYTES = 64 << 20
_LOADING = Lock()  # a reader and a writer on two threads must not both load the volume


def slice_axis(
    size: Sequence[int], spacing_mm: Sequence[float], affine: np.ndarray | None = None, *, default: int = 2
) -> int:
    """Which of three axes runs across the slices. Files that were reoriented no longer say.

    The spacing decides. If it is even, the axis from head to foot is taken, or `default` with no `affine`.
    """
    if 1 in size:
        return default if size[default] == 1 else list(size).index(1)
    _, middle, widest = np.argsort(spacing_mm)
    if spacing_mm[widest] > 1.5 * spacing_mm[middle]:
        return int(widest)
    odd = _odd_one(spacing_mm)
    # Pixels that are not square can pass for a fine step, but then the sizes disagree.
    if odd is not None and (odd == widest or _odd_one(size) in (odd, None)):
        return odd
    thinnest, second, _ = np.argsort(size)
    if size[thinnest] < _THIN_SLAB_SLICES and size[second] >= 8 * size[thinnest]:
        return int(thinnest)  # cut any other way, its slices would be strips
    if affine is None:
        return default
    head_to_foot = np.abs(affine[2, :3]) / np.maximum(np.linalg.norm(affine[:3, :3], axis=0), 1e-9)
    return 2 - int(np.argmax(head_to_foot[::-1]))


def _odd_one(values: Sequence[float]) -> int | None:
    odd = [axis for axis in range(3) if math.isclose(values[axis - 1], values[axis - 2], rel_tol=1e-3)]
    return odd[0] if len(odd) == 1 else None


class VolumeScan(Scan):
    """One file of volumes. In `size`, `spacing_mm` and `affine` the fastest axis comes first.

    Attributes:
        axes: The file's axes that are the columns, the rows and the slices.
    """

    def __init__(
        self,
        source: SourceFile,
        *,
        size: Sequence[int],
        spacing_mm: Sequence[float],
        affine: np.ndarray,
        dtype: np.dtype,
        encoding: Encoding,
        mark: Mark | None,
        across: int | None = None,
    ) -> None:
        if dtype.kind not in "iuf" or dtype.itemsize > 8 or len(size) < 2:
            raise NotEligible("not an image with one real number for each voxel")
        self.path, self.sources, self.name = source.path, (source,), Path(source.name)
        self.dtype, self.mark = dtype, mark
        self.size = (*map(int, size), 1)[:3]
        known = [float(mm) if 0 < mm < math.inf else None for mm in (*spacing_mm, 0.0, 0.0, 0.0)[:3]]
        self.has_spacing = all(mm or length == 1 for mm, length in zip(known, self.size, strict=True))
        spacing_mm = [mm or 1.0 for mm in known]
        across = slice_axis(self.size, spacing_mm, affine) if across is None else across
        self.axes = (*(axis for axis in range(3) if axis != across), across)
        columns, rows, depth = (self.size[axis] for axis in self.axes)
        check_size(self.path, (*map(int, size[3:]), depth, rows, columns))
        self.depth, self.volumes = depth, math.prod(map(int, size[3:]))
        self.shape = (self.volumes * depth, rows, columns)
        self.pixel_mm = (spacing_mm[self.axes[1]], spacing_mm[self.axes[0]])
        self._step_mm, self._affine, self._encoding = spacing_mm[across], affine, encoding
        self._loaded: dict[int, np.ndarray] = {}

    def lay_out(self) -> None:
        """Make the per-slice tables, once the file is known to hold what its header claims."""
        self.stacks = [range(start, start + self.depth) for start in range(0, self.shape[0], self.depth)]
        self.positions_mm = np.tile(np.arange(self.depth) * self._step_mm, self.volumes)

    @abstractmethod
    def load(self, volume: int) -> np.ndarray:
        """One volume's stored values, slowest axis first."""

    @abstractmethod
    def sink(self, target: Path, data: Path | None) -> Sink:
        """Writes this format. `data` is for the voxels, if the target's name makes it a header alone."""

    @property
    def locations_mm(self) -> np.ndarray:
        step, origin = (LPS_TO_RAS @ self.affine())[:3, 2:].T
        along = np.abs(step).argmax()
        return origin[along] + step[along] * (np.arange(self.shape[0]) % self.depth)

    def as_slices(self, volume: np.ndarray) -> np.ndarray:
        """A view of a volume in the file's order as `[slices, rows, columns]`."""
        return volume.transpose([2 - axis for axis in self.axes[::-1]])

    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        return [self._volume(index // self.depth)[index % self.depth] for index in range(start, stop)]

    def encoding(self, index: int) -> Encoding:
        return self._encoding

    def affine(self) -> np.ndarray:
        return self._affine[:, [*self.axes, 3]]

    def close(self) -> None:
        super().close()
        self._loaded = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaded": {}}

    def _volume(self, volume: int) -> np.ndarray:
        """The last few stay, as a writer follows behind the reader and gzip is slow to go back."""
        with _LOADING:
            if volume not in self._loaded:
                if len(self._loaded) >= max(2, _CACHE_BYTES // (math.prod(self.size) * self.dtype.itemsize)):
                    del self._loaded[next(iter(self._loaded))]
                with reading(self.path):
                    self._loaded[volume] = self.as_slices(self.load(volume))
            return self._loaded[volume]
