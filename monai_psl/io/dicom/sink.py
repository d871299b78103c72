"""Write a derived DICOM series: one instance for each source instance."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Kind, Mark
from monai_psl.io.dicom.derived_header import UNCERTAINTY_SLOPE, DerivedHeaders
from monai_psl.io.dicom.elements import element_header, tag, text
from monai_psl.io.dicom.files import open_dicom
from monai_psl.io.dicom.instance import Instance
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.encoding import Encoding
from monai_psl.io.scan import reading
from monai_psl.io.sink import Sink


class DicomSink(Sink):
    def __init__(self, scan: DicomScan, targets: list[Path], kind: Kind, *, keep_private: bool) -> None:
        self._scan, self.targets, self._kind, self._keep_private = scan, targets, kind, keep_private

    @staticmethod
    def mark_of(path: Path) -> Mark | None:
        with warnings.catch_warnings(action="ignore"), open_dicom(path) as (dataset, _):
            return Mark.parse(text(dataset, "DerivationDescription"))

    @contextmanager
    def open(self, drafts: list[Path], description: str) -> Iterator[None]:
        self._headers = DerivedHeaders(self._scan, self._kind, description, keep_private=self._keep_private)
        self._drafts = dict(zip(self._scan.files, drafts, strict=True))
        self._pixel_offsets: dict[Path, int] = {}
        yield

    def put(self, index: int, values: np.ndarray) -> None:
        if self._kind == "uncertainty":
            values = Encoding(UNCERTAINTY_SLOPE).quantize(values, np.dtype("<u2"))
        frame = self._scan.frames[index]
        instance = frame.instance
        is_first = instance.path not in self._pixel_offsets
        with self._drafts[instance.path].open("wb" if is_first else "r+b") as file:
            if is_first:
                length = instance.frame_count * values.nbytes
                self._pixel_offsets[instance.path] = file.write(
                    self._header(instance, length, values.itemsize)
                )
                if length % 2:
                    file.truncate(file.tell() + length + 1)
            # Frames arrive by position, and go back to their own place in the file.
            file.seek(self._pixel_offsets[instance.path] + frame.index * values.nbytes)
            file.write(values.data)

    def _header(self, instance: Instance, length: int, pixel_bytes: int) -> bytes:
        if length >= 2**32 - 2:
            raise ScanError(f"{instance.path.name} would pass DICOM's 4 GB uncompressed; use --format nifti")
        with (
            reading(instance.path),
            warnings.catch_warnings(action="ignore"),
            open_dicom(instance.path) as (source, _),
        ):
            header = self._headers(instance, source)
        return header + element_header(
            tag("PixelData"), "OW" if pixel_bytes > 1 else "OB", length + length % 2
        )
