"""What NRRD and MetaImage share: a header of text lines, which an output keeps as they are."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Record
from monai_psl.io.problems import damaged
from monai_psl.io.sources import SourceFile
from monai_psl.io.voxels import VoxelScan, VoxelSink, packed_writer

MARK_KEY = "MonaiPslDerivation"

_MAX_HEADER_BYTES = 16 << 20
_MM_PER_UNIT = {
    r"(mm|millimet(er|re)s?)?": 1.0,
    r"um|[^ -~]{1,2}m|microns?|micromet(er|re)s?": 1e-3,  # µm, in any encoding
    r"nm|nanomet(er|re)s?": 1e-6,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1000.0,
    r"in|inch(es)?": 25.4,
}


def read_header(source: SourceFile, last_line: str) -> tuple[list[str], int]:
    """The lines up to the one that matches, or the end; and the offset after them."""
    lines = []
    with source.open() as stream:
        while line := stream.readline(_MAX_HEADER_BYTES).decode("latin-1"):
            if stream.tell() > _MAX_HEADER_BYTES:
                raise damaged(source.path, "its header has no end")
            lines.append(line.rstrip("\r\n"))
            if re.fullmatch(last_line, lines[-1]):
                break
        return lines, stream.tell()


def mm_per_unit(unit: str) -> float:
    """NaN for a unit that is no length, such as pixels."""
    known = (mm for spelling, mm in _MM_PER_UNIT.items() if re.fullmatch(spelling, unit.strip().lower()))
    return next(known, np.nan)


def data_file(source: SourceFile, name: str) -> SourceFile:
    if name.split()[0] == "LIST" or re.search(r"%\d*d\S* +-?\d", name):
        raise ScanError(f"{source.path.name} spreads its voxels over many files; save it as one file")
    name = os.fsdecode(name.encode("latin-1"))
    if data := source.beside(name):
        return data
    raise ScanError(f"{source.path.name} needs its data file {name}, which is missing")


def geometry(steps_mm: np.ndarray, origin_mm: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Spacing and affine, from one row for each spatial axis. NaN steps give a NaN spacing."""
    affine, (axes, coordinates) = np.eye(4), steps_mm.shape
    spacing_mm = np.linalg.norm(steps_mm, axis=1)
    if (spacing_mm > 0).all():
        affine[:coordinates, :axes] = steps_mm.T
        if axes == 2:
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    affine[: len(origin_mm), 3] = np.nan_to_num(origin_mm)
    return spacing_mm, affine


class TextHeaderSink(VoxelSink):
    """`packing` is the format's own way to compress, which is used if the source was compressed."""

    packing: str

    def __init__(self, scan: VoxelScan, lines: list[str], target: Path, data: Path | None) -> None:
        super().__init__(scan, target, data)
        self.format, self.dtype, self.lines, self.compressed = scan.format, scan.dtype, lines, scan.compressed
        self.data_name = os.fsencode(data.name).decode("latin-1") if data else None

    @abstractmethod
    def header(self, record: Record, data_bytes: int) -> list[str]:
        """The output's lines. Their length must not depend on `data_bytes`."""

    @contextmanager
    def writer(self, drafts: list[Path], record: Record) -> Iterator[Any]:
        def encoded(data_bytes: int) -> bytes:
            return "".join(f"{line}\n" for line in self.header(record, data_bytes)).encode("latin-1")

        with ExitStack() as stack:
            files = [stack.enter_context(draft.open("wb")) for draft in drafts]
            files[0].write(encoded(0))
            start = files[-1].tell()
            with packed_writer(files[-1], self.packing if self.compressed else "raw") as write:
                yield write
            header = encoded(files[-1].tell() - start)
            files[0].seek(0)
            files[0].write(header)
