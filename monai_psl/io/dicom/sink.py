"""Write a derived DICOM series: one instance for each source instance."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Mark, Record
from monai_psl.io.dicom.derived_header import UNCERTAINTY_SLOPE, DerivedHeaders
from monai_psl.io.dicom.elements import element_header, tag, text
from monai_psl.io.dicom.files import open_dicom
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.encoding import Encoding
from monai_psl.io.problems import reading, without_warnings
from monai_psl.io.sink import Sink
from monai_psl.io.sources import DiskFile, SourceFile


class DicomSink(Sink):
    def __init__(self, scan: DicomScan, targets: list[Path], *, keep_private: bool) -> None:
        self._scan, self.targets, self._keep_private = scan, targets, keep_private

    def inspect(self, path: Path) -> tuple[Mark | None, bool]:
        file = DiskFile(path)
        with without_warnings, open_dicom(file) as (dataset, stream):
            length = int.from_bytes(stream.read(12)[8:], "little")
            return Mark.parse(text(dataset, "DerivationDescription")), 0 < length <= file.size - stream.tell()

    @contextmanager
    def open(self, drafts: list[Path], record: Record) -> Iterator[None]:
        self._scan.keep_recent()
        self._kind = record.derivation.kind
        self._headers = DerivedHeaders(self._scan, record, keep_private=self._keep_private)
        self._drafts = dict(zip(self._scan.sources, drafts, strict=True))
        self._pixel_offsets: dict[SourceFile, int] = {}
        yield

    def put(self, index: int, values: np.ndarray) -> None:
        if self._kind == "uncertainty":
            values = Encoding(UNCERTAINTY_SLOPE).quantize(values, np.dtype("<u2"))
        frame = self._scan.frames[index]
        instance = frame.instance
        is_first = instance.source not in self._pixel_offsets
        with self._drafts[instance.source].open("wb" if is_first else "r+b") as file:
            if is_first:
                length = instance.frame_count * values.nbytes
                self._pixel_offsets[instance.source] = file.write(
                    self._header(index, length, values.itemsize)
                )
                if length % 2:
                    file.truncate(file.tell() + length + 1)
            # Frames arrive by position, and go back to their own place in the file.
            file.seek(self._pixel_offsets[instance.source] + frame.index * values.nbytes)
            file.write(values.data)

    def _header(self, index: int, length: int, pixel_bytes: int) -> bytes:
        instance = self._scan.frames[index].instance
        if length >= 2**32 - 2:
            raise ScanError(f"{instance.path.name} would pass DICOM's 4 GB uncompressed; use --format nifti")
        with (
            reading(instance.path),
            without_warnings,
            open_dicom(instance.source) as (source, _),
        ):
            header = self._headers(index, source)
        return header + element_header(
            tag("PixelData"), "OW" if pixel_bytes > 1 else "OB", length + length % 2
        )
