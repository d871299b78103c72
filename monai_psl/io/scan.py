"""A scan: a flat run of slices that is read slab by slab."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from monai_psl.errors import UsageError
from monai_psl.io.derivation import Derivation, Mark
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.sources import SourceFile

Domain = Literal["hu", "grey"]

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Acquisition:
    """How a scan was made, as far as its header says. Exposure values are means over its slices."""

    manufacturer: str = ""
    model: str = ""
    kernel: str = ""
    body_part: str = ""
    thickness_mm: float | None = None
    kvp: float | None = None
    tube_current_ma: float | None = None
    exposure_mas: float | None = None
    ctdi_vol_mgy: float | None = None


class Scan(ABC):
    """A handle to one scan, made from its headers.

    Attributes:
        label: Path and series number, for the console only: paths can identify patients.
        shape: Slices, rows, columns.
        dtype: The type of the stored values.
        pixel_mm: The distance between rows, and between columns.
        has_spacing: False if the file gives none, and 1 mm stands in.
        stacks: Runs of slices that form one volume each, such as phases.
        positions_mm: Each slice's place along its stack's normal.
        mark: What the file says, if monai-psl made it.
        scale: The user's slope and intercept, which are part of the encoding.
        searched: The input, or the folder that holds all inputs.
        inputs: The real paths of all inputs, under which only results may be replaced.
        name: The output's path under the output folder; a DICOM series has its folder and `series-N`.
        renamed: Further outputs' paths, by role, where the usual one is another scan's.
        found_names: The `file_names` of all scans that the search found.
        alone: Whether it was the only scan found, so that an output may be named as a file.
    """

    format: str
    label: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    pixel_mm: tuple[float, float]
    has_spacing: bool = True
    stacks: list[range]
    positions_mm: np.ndarray
    acquisition: Acquisition = Acquisition()
    series_number: int | None = None
    sources: Sequence[SourceFile] = ()
    compressed: bool = False
    mark: Mark | None = None
    scale: Scale | None = None
    searched: Path = Path()
    inputs: frozenset[str] = frozenset()
    name: Path = Path()
    renamed: Mapping[str, Path] = {}
    found_names: frozenset[str] = frozenset()
    alone: bool = True
    _digest: str | None = None

    @property
    def kernel(self) -> str:
        return self.acquisition.kernel

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(source.path for source in self.sources)

    @property
    def file_names(self) -> list[str]:
        """The outputs' paths under the output folder, in the scan's own format."""
        return [source.name for source in self.sources[:1]]

    @property
    def source(self) -> Path:
        """The file, or the folder of a series."""
        return self.sources[0].path if self.sources else Path(self.label)

    @property
    def derived(self) -> str | None:
        """What monai-psl did to make this scan, if it did."""
        return self.mark.kind if self.mark else None

    @property
    def derivation(self) -> Derivation | None:
        """The model, weights and level that the file records."""
        return Derivation.recorded(self.mark) if self.mark else None

    @property
    def instance_numbers(self) -> list[int | None]:
        return [None] * self.shape[0]

    @property
    def locations_mm(self) -> np.ndarray:
        """As `positions_mm`, but in the patient's coordinates, as a viewer shows them."""
        return self.positions_mm

    def digest(self) -> str:
        """The SHA-256 of the files' content, whatever their names, order and times."""
        if self._digest is None:
            parts = sorted(source.digest() for source in self.sources)
            self._digest = hashlib.sha256(b"".join(parts)).hexdigest()
        else:
            for source in self.sources:
                source.check_unchanged()
        return self._digest

    def check_values(self, *, scaled: bool) -> None:  # noqa: B027
        """Raise `ScanError` if the header leaves it open whether this is CT in HU, and the pixels say no."""

    @abstractmethod
    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        """Slices as the file stores them."""

    @abstractmethod
    def encoding(self, index: int) -> Encoding:
        """How one slice's stored values stand for HU."""

    @abstractmethod
    def affine(self) -> np.ndarray:
        """From (column, row, slice in its stack) to RAS mm. Raises ScanError if no one matrix does that."""

    def read(self, start: int = 0, stop: int | None = None, *, mask_padding: bool = True) -> np.ndarray:
        """Slices as float32 HU, `[slices, rows, columns]`. NaN marks padding and non-finite values."""
        indices = range(self.shape[0])[start:stop]
        slab = np.empty((len(indices), *self.shape[1:]), np.float32)
        for out, index, stored in zip(slab, indices, self.stored(indices.start, indices.stop), strict=True):
            encoding = self.encoding(index)
            out[...] = encoding.decode(stored) if mask_padding else encoding.rescale(stored)
        return slab

    def close(self) -> None:
        """Drop whatever is cached or unpacked. The scan can still be read."""
        for source in self.sources[:1]:
            source.release()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'x'.join(map(str, self.shape))}>"


class ArrayScan(Scan):
    """A scan in memory, `[slices, rows, columns]`. Its writers fill `result` and `uncertainty`."""

    format = "array"
    label = "array"

    def __init__(
        self,
        array: ArrayLike,
        *,
        pixel_mm: float | Sequence[float] = 1.0,
        positions_mm: ArrayLike | None = None,
        stacks: Sequence[range] | None = None,
        domain: Domain = "hu",
        scale: Scale | None = None,
    ) -> None:
        self.array = np.asarray(array)
        if self.array.ndim != 3 or self.array.size == 0 or self.array.dtype.kind not in "iuf":
            raise UsageError(
                f"expected real numbers shaped [slices, rows, columns], "
                f"not {self.array.dtype} shaped {self.array.shape}"
            )
        slices, rows, columns = self.array.shape
        self.shape = (slices, rows, columns)
        self.dtype = np.dtype(np.float64 if self.array.dtype == np.float64 else np.float32)
        row_mm, column_mm = np.broadcast_to(pixel_mm, 2)
        self.pixel_mm = (float(row_mm), float(column_mm))
        self.positions_mm = np.asarray(range(slices) if positions_mm is None else positions_mm, float)
        if self.positions_mm.shape != (slices,):
            raise UsageError(f"positions_mm must have one value for each of the {slices} slices")
        self.stacks = list(stacks or [range(slices)])
        self.result: np.ndarray | None = None
        self.uncertainty: np.ndarray | None = None
        self._encoding = Encoding(hu=domain == "hu").scaled(scale)

    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        return list(self.array[start:stop].astype(self.dtype, copy=False))

    def encoding(self, index: int) -> Encoding:
        return self._encoding

    def affine(self) -> np.ndarray:
        steps_mm = np.diff(self.positions_mm[self.stacks[0]])
        return np.diag([*self.pixel_mm[::-1], np.median(steps_mm) if len(steps_mm) else 1.0, 1.0])
