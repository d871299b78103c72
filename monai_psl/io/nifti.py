"""NIfTI-1 and NIfTI-2. nibabel handles the header."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Mark, Record
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.problems import NotEligible, check_expansion, damaged, reading
from monai_psl.io.scan import Scan
from monai_psl.io.sniffing import GZIP_MAGIC, START_BYTES, inflate_start, nifti_version
from monai_psl.io.sources import SourceFile
from monai_psl.io.staging import staged
from monai_psl.io.voxels import Voxels, VoxelScan, VoxelSink, packed_writer

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_LABEL_INTENTS = (1002, 1003)


class NiftiScan(VoxelScan):
    format = "nifti"

    def __init__(self, source: SourceFile, scale: Scale | None = None) -> None:
        with source.open() as stream:
            start = stream.read(START_BYTES)
        content = inflate_start(start)
        if not (version := nifti_version(content)):
            raise damaged(source.path, "it has no NIfTI header")
        self._kind = nib.Nifti1Header if version == 1 else nib.Nifti2Header
        self._block = content[: self._kind.sizeof_hdr]
        header = self.header()
        if int(header["intent_code"]) in _LABEL_INTENTS:
            raise NotEligible("a mask or label map, not CT")
        slope, intercept = header.get_slope_inter()
        mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # many writers leave qfac at 0
        header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
        affine = np.diag([mm, mm, mm, 1]) @ np.nan_to_num(header.get_best_affine())
        spacing_mm = header["pixdim"][1:4] * mm
        if header["sform_code"] and (not (spacing_mm > 0).all() or (header["pixdim"][1:4] == 1).all()):
            spacing_mm = np.linalg.norm(affine[:3, :3], axis=0)  # some writers fill in the sform alone
        super().__init__(
            source,
            size=header.get_data_shape(),
            spacing_mm=spacing_mm,
            affine=affine,
            dtype=header.get_data_dtype(),
            encoding=Encoding(slope or 1.0, intercept or 0.0).scaled(scale),
            mark=Mark.parse(header["descrip"].item().decode("latin-1")),
        )
        offset = max(header.get_data_offset(), self._kind.single_vox_offset)
        self.place(Voxels(source, "gzip" if start.startswith(GZIP_MAGIC) else "raw", skip=offset))
        check_expansion(source.path, source.size, offset)

    def header(self) -> nib.Nifti1Header:
        """Unchecked, because nibabel's checks alter fields that the output must keep."""
        return self._kind(self._block, check=False)

    def extensions(self) -> bytes:
        """The bytes between the header and the voxels."""
        with reading(self.path), self.voxels.open(self.dtype) as stream:
            return stream.read(self.voxels.skip)[len(self._block) :]

    def sink(self, target: Path, data: Path | None) -> "NiftiSink":
        return NiftiSink(self, target, uncertainty=False)


def new_header(size: Sequence[int], dtype: np.dtype, affine: np.ndarray) -> nib.Nifti1Header:
    header = nib.Nifti1Header() if max(size) < 2**15 else nib.Nifti2Header()
    header.set_data_shape(size)
    header.set_data_dtype(dtype)
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")
    return header


@contextmanager
def _writer(draft: Path, target: Path, header: nib.Nifti1Header, extensions: bytes) -> Iterator[Any]:
    extensions = extensions.ljust(4, b"\0")
    header["vox_offset"] = header.sizeof_hdr + len(extensions)
    packing = "gzip" if target.suffix.lower() == ".gz" else "raw"
    with draft.open("wb") as file, packed_writer(file, packing) as write:
        write(header.binaryblock + extensions)
        yield write


def write_nifti(
    hu: Any, path: Path | str, *, pixel_mm: float = 0.7, step_mm: float = 1.0, dtype: Any = np.int16
) -> Path:
    """Save `[slices, rows, columns]` in HU as a new axial scan, placed as `write_dicom_series` would."""
    path, hu, dtype = Path(path), np.asarray(hu), np.dtype(dtype)
    header = new_header(hu.shape[::-1], dtype, np.diag([-pixel_mm, -pixel_mm, step_mm, 1]))
    with staged([path]) as (draft,), _writer(draft, path, header, b"") as write:
        for image in hu:
            write(Encoding().quantize(image, dtype).tobytes())
    return path


class NiftiSink(VoxelSink):
    """Writes a NIfTI source back under its own header, and any other under a new one."""

    format = "nifti"

    def __init__(self, scan: Scan, target: Path, *, uncertainty: bool) -> None:
        super().__init__(scan, target)
        self._rescales = False
        self._header = scan.header() if isinstance(scan, NiftiScan) else self._converted_header(uncertainty)
        if uncertainty:
            self._rescales = False
            self._header.set_data_dtype(np.float32)
            self._header.set_slope_inter(1, 0)
            self._header["cal_min"] = self._header["cal_max"] = 0
        self.dtype = self._header.get_data_dtype()

    def _converted_header(self, uncertainty: bool) -> nib.Nifti1Header:
        """The stored values and their scale, if NIfTI's one float32 scale can say it; else float32 HU."""
        scan = self._scan
        size = [*scan.shape[:0:-1], len(scan.stacks[0]), len(scan.stacks)]
        affine = scan.affine()
        if not scan.has_spacing and scan.encoding(0).hu and not uncertainty:
            raise ScanError("it gives no pixel spacing, and NIfTI would claim 1 mm; keep its own format")
        encodings = {replace(scan.encoding(index), declared_padding=None) for index in range(scan.shape[0])}
        first, dtype = next(iter(encodings)), scan.dtype.newbyteorder("=")
        if len(encodings) > 1 or any(float(np.float32(x)) != x for x in (first.slope, first.intercept)):
            self._rescales, first, dtype = True, Encoding(), np.dtype(np.float32)
        elif dtype == np.uint16 and (first.bits or 16) < 16:
            dtype = np.dtype(np.int16)  # which more programs read
        header = new_header(size if size[3] > 1 else size[:3], dtype, affine)
        header.set_slope_inter(first.slope, first.intercept)
        if not scan.has_spacing:
            header.set_xyzt_units("unknown")
        return header

    def writer(self, drafts: list[Path], record: Record) -> Any:
        self._header["descrip"] = record.text(79)
        extensions = self._scan.extensions() if isinstance(self._scan, NiftiScan) else b""
        return _writer(drafts[0], self.targets[0], self._header, extensions)

    def put(self, index: int, values: np.ndarray) -> None:
        super().put(index, self._scan.encoding(index).rescale(values) if self._rescales else values)
