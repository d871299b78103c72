"""A scan: a flat run of slices that is read slab by slab."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io.encoding import Encoding, Scale

Domain = Literal["hu", "grey"]

MAX_SIDE_PX = 16384
MAX_VOXELS = 4096**2 * 20_000
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Skip:
    """A file that was not used, and why."""

    path: Path
    reason: str


class NotEligible(ScanError):
    """A sound file that holds nothing to denoise. It is skipped, which is no failure."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a parser or codec raises on a damaged file into one message that names it."""
    try:
        yield
    except PslError:
        raise
    except MemoryError as error:
        raise ScanError(f"{path.name} does not fit in memory") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise ScanError(f"{path.name} cannot be read: {error.strerror}") from error
        raise damaged(path, " ".join(str(error).split())[:200] or type(error).__name__) from error


def damaged(path: Path, detail: str) -> ScanError:
    return ScanError(f"{path.name} is damaged ({detail}); export or copy it again")


def printable(text: object) -> str:
    """Text that cannot steer a terminal. File names may hold escape codes, and need not be valid text."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in str(text))


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse an absurd `shape`, which ends in rows and columns, before anything is allocated."""
    if min(shape) < 1 or math.prod(shape[-2:]) > MAX_SIDE_PX**2 or math.prod(shape) > MAX_VOXELS:
        raise damaged(path, f"its header claims {' x '.join(map(str, shape))} voxels")


class Scan(ABC):
    """A handle to one scan, made from its headers.

    Attributes:
        label: Path and series number, for the console only: paths can identify patients.
        shape: Slices, rows, columns.
        dtype: The type of the stored values.
        pixel_mm: The distance between rows, and between columns.
        kernel: The reconstruction kernel, where the file names it.
        stacks: Runs of slices that form one volume each, such as phases.
        positions_mm: Each slice's place along its stack's normal.
        files: The source files.
        root: The folder to which outputs' paths are relative.
        searched: The file or folder that was given as input.
        name: The scan's path under `root`; a DICOM series has its folder and `series-N`.
        alone: Whether it was the only scan found, so that an output may be named as a file.
        derived: What monai-psl did to make this scan, if it did.
    """

    format: str
    label: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    pixel_mm: tuple[float, float]
    stacks: list[range]
    positions_mm: np.ndarray
    kernel: str = ""
    series_number: int | None = None
    files: tuple[Path, ...] = ()
    root: Path = Path()
    searched: Path = Path()
    name: Path = Path()
    alone: bool = True
    derived: str | None = None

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

    @abstractmethod
    def close(self) -> None:
        """Drop whatever is cached. The scan can still be read."""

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

    def close(self) -> None:
        pass
