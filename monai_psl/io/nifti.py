"""NIfTI-1 and NIfTI-2. nibabel handles the header; voxels are streamed, so none is ever rescaled."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip

from monai_psl.io.derivation import Mark
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.scan import NotEligible, Scan, damaged, reading
from monai_psl.io.sink import Sink
from monai_psl.io.staging import staged
from monai_psl.io.volume import MAX_DEFLATE_RATIO, VolumeScan

GZIP_MAGIC = b"\x1f\x8b"

_CHUNK_VOXELS = 1 << 19
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_LABEL_INTENTS = (1002, 1003)


def header_class(start: bytes) -> type[nib.Nifti1Header] | None:
    """The kind of single-file NIfTI that begins with these bytes, if any."""
    if start[344:348] == b"n+1\0":
        return nib.Nifti1Header
    return nib.Nifti2Header if start[4:8] == b"n+2\0" else None


def open_stream(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        compressed = file.read(2) == GZIP_MAGIC
    return igzip.open(path, "rb") if compressed else path.open("rb")


class NiftiScan(VolumeScan):
    format = "nifti"

    def __init__(self, path: Path, scale: Scale | None = None) -> None:
        with open_stream(path) as stream:
            start = stream.read(544)
            kind = header_class(start)
            if kind is None:
                raise damaged(path, "it has no NIfTI header")
            # Unchecked, because nibabel's checks alter fields that the output must keep.
            self.header = kind(start[: kind.sizeof_hdr], check=False)
            self._compressed = isinstance(stream, igzip.IGzipFile)
            room = path.stat().st_size * (MAX_DEFLATE_RATIO if self._compressed else 1)
            self.offset = max(self.header.get_data_offset(), kind.single_vox_offset)
        if int(self.header["intent_code"]) in _LABEL_INTENTS:
            raise NotEligible("a mask or label map, not CT")
        slope, intercept = self.header.get_slope_inter()
        mm = _MM_PER_UNIT.get(int(self.header["xyzt_units"]) % 8, 1.0)
        size = self.header.get_data_shape()
        super().__init__(
            path,
            size=size,
            spacing_mm=np.abs(self.header["pixdim"][1:4]) * mm,
            affine=np.diag([mm, mm, mm, 1]) @ self._best_affine(),
            dtype=self.header.get_data_dtype(),
            encoding=Encoding(slope or 1.0, intercept or 0.0).scaled(scale),
            mark=Mark.parse(self.header["descrip"].item().decode("latin-1")),
        )
        if self.offset + math.prod(self.shape) * self.dtype.itemsize > room:
            raise damaged(
                path, f"cut short: it cannot hold the {' x '.join(map(str, size))} voxels it claims"
            )
        self.lay_out()
        self._stream: IO[bytes] | None = None

    def _best_affine(self) -> np.ndarray:
        header = self.header.copy()
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # many writers leave qfac at 0
        header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
        return np.nan_to_num(header.get_best_affine())

    def extensions(self) -> bytes:
        """The bytes between the header and the voxels."""
        with reading(self.path), open_stream(self.path) as stream:
            return stream.read(self.offset)[self.header.sizeof_hdr :]

    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        if self._compressed or self.axes[2] != 2:
            return super().stored(start, stop)
        with reading(self.path), self.path.open("rb") as stream:
            stream.seek(self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize)
            return list(self._read(stream, (max(stop - start, 0), *self.shape[1:])))

    def load(self, volume: int) -> np.ndarray:
        # The stream stays open between volumes: gzip can only seek by inflating from the start.
        stream = self._stream = self._stream or open_stream(self.path)
        stream.seek(self.offset + volume * math.prod(self.size) * self.dtype.itemsize)
        values = self._read(stream, self.size[::-1])
        if volume == self.volumes - 1:
            stream.read(1)  # gzip checks its CRC at the end
            self._close_stream()
        return values

    def chunks(self) -> Iterator[np.ndarray]:
        voxels = math.prod(self.shape)
        with open_stream(self.path) as stream:
            stream.seek(self.offset)
            for start in range(0, voxels, _CHUNK_VOXELS):
                yield self.encoding(0).rescale(self._read(stream, (min(_CHUNK_VOXELS, voxels - start),)))

    def close(self) -> None:
        super().close()
        self._close_stream()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_stream": None}

    def _close_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _read(self, stream: Any, shape: Sequence[int]) -> np.ndarray:
        values = np.empty(shape, self.dtype)
        flat = values.reshape(-1)
        for start in range(0, flat.size, _CHUNK_VOXELS):  # in pieces, or gzip would hold a second copy
            piece = flat[start : start + _CHUNK_VOXELS].view(np.uint8)
            if stream.readinto(piece) != piece.size:
                raise damaged(self.path, "cut short: it holds fewer voxels than it claims")
        return values


def new_header(size: Sequence[int], dtype: np.dtype, affine: np.ndarray) -> nib.Nifti1Header:
    header = nib.Nifti1Header() if max(size) < 2**15 else nib.Nifti2Header()
    header.set_data_shape(size)
    header.set_data_dtype(dtype)
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")
    return header


@contextmanager
def _voxel_stream(path: Path, header: nib.Nifti1Header, extensions: bytes, gzip: bool) -> Iterator[Any]:
    extensions = extensions.ljust(4, b"\0")
    header["vox_offset"] = header.sizeof_hdr + len(extensions)
    with path.open("wb") as file:
        # No name or time in the gzip header, so that equal voxels give equal files.
        stream: io.IOBase = igzip.IGzipFile("", "wb", 1, file, mtime=0) if gzip else file
        with stream:
            stream.write(header.binaryblock + extensions)
            yield stream


def write_nifti(
    hu: Any, path: Path | str, *, pixel_mm: float = 0.7, step_mm: float = 1.0, dtype: Any = np.int16
) -> Path:
    """Save `[slices, rows, columns]` in HU as a new axial scan, placed as `write_dicom_series` would."""
    path, hu, dtype = Path(path), np.asarray(hu), np.dtype(dtype)
    header = new_header(hu.shape[::-1], dtype, np.diag([-pixel_mm, -pixel_mm, step_mm, 1]))
    with staged([path]) as (draft,), _voxel_stream(draft, header, b"", _is_gzip(path)) as stream:
        for image in hu:
            stream.write(Encoding().quantize(image, dtype).tobytes())
    return path


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


class NiftiSink(Sink):
    """Writes a NIfTI source back under its own header, and any other under a new one."""

    def __init__(self, scan: Scan, target: Path, *, uncertainty: bool) -> None:
        self.scan, self.targets, self._uncertainty = scan, [target], uncertainty
        self._rescales = False
        if isinstance(scan, NiftiScan):
            self._header = scan.header.copy()
        else:
            self._header = self._converted_header()
        if uncertainty:
            self._header.set_data_dtype(np.float32)
            self._header.set_slope_inter(1, 0)
            self._header["cal_min"] = self._header["cal_max"] = 0

    def _converted_header(self) -> nib.Nifti1Header:
        """The stored values and their scale, if NIfTI's one float32 scale can say it; else float32 HU."""
        scan = self.scan
        size = [*scan.shape[:0:-1], len(scan.stacks[0]), len(scan.stacks)]
        affine = scan.affine()
        encodings = {replace(scan.encoding(index), declared_padding=None) for index in range(scan.shape[0])}
        first, dtype = next(iter(encodings)), scan.dtype
        if len(encodings) > 1 or any(float(np.float32(x)) != x for x in (first.slope, first.intercept)):
            self._rescales, first, dtype = True, Encoding(), np.dtype(np.float32)
        elif dtype == np.uint16 and (first.bits or 16) < 16:
            dtype = np.dtype(np.int16)  # which more programs read
        header = new_header(size if size[3] > 1 else size[:3], dtype, affine)
        header.set_slope_inter(first.slope, first.intercept)
        return header

    @staticmethod
    def mark_of(path: Path) -> Mark | None:
        return NiftiScan(path).mark

    @contextmanager
    def open(self, drafts: list[Path], description: str) -> Iterator[None]:
        self._header["descrip"] = description[:79]
        extensions = self.scan.extensions() if isinstance(self.scan, NiftiScan) else b""
        self._volume: np.ndarray | None = None
        with _voxel_stream(drafts[0], self._header, extensions, _is_gzip(self.targets[0])) as self._stream:
            yield

    def put(self, index: int, values: np.ndarray) -> None:
        scan, dtype = self.scan, self._header.get_data_dtype()
        if self._rescales and not self._uncertainty:
            values = scan.encoding(index).rescale(values)
        if not isinstance(scan, NiftiScan) or scan.axes[2] == 2:
            self._stream.write(np.ascontiguousarray(values, dtype).data)
            return
        # The slices run across the file's order, so a whole volume must be gathered first.
        if self._volume is None:
            self._volume = np.empty(scan.size[::-1], dtype)
        scan.as_slices(self._volume)[index % scan.depth] = values
        if (index + 1) % scan.depth == 0:
            for plane in self._volume:
                self._stream.write(plane.data)
