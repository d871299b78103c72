"""NRRD and MetaImage, through ITK. It is an extra, and slow to load, so it is imported on first use."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Mark
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.scan import LPS_TO_RAS, NotEligible, damaged
from monai_psl.io.sink import Sink
from monai_psl.io.suffixes import split_suffix
from monai_psl.io.volume import MAX_DEFLATE_RATIO, VolumeScan

_MARK_KEY = "MonaiPslDerivation"
_SUFFIXES = {"nrrd": ".nrrd", "metaimage": ".mha"}
_DETACHED = {".nhdr": (".raw", ".raw.gz"), ".mhd": (".raw", ".zraw")}
_DATA_FILE = re.compile(r"^(?:data ?file:|ElementDataFile\s*=) *(.+?)\r?$", re.MULTILINE)
_COMPRESSED = re.compile(r"^(?:encoding: *(?:gz|bz)|CompressedData\s*=\s*[Tt1])", re.MULTILINE)
_COMPRESSED_SIZE = re.compile(r"^CompressedDataSize\s*=\s*(\d+)", re.MULTILINE)
_AS_TEXT = re.compile(r"^(?:encoding: *(?:ascii|te?xt)|BinaryData\s*=\s*[Ff0])", re.MULTILINE | re.IGNORECASE)
# ITK's Python has no images of signed bytes or longs, so those are widened.
_PIXEL_TYPES = {
    "unsigned_char": ("UC", "u1"),
    "char": ("SS", "i2"),
    "unsigned_short": ("US", "u2"),
    "short": ("SS", "i2"),
    "unsigned_int": ("UI", "u4"),
    "int": ("SI", "i4"),
    "float": ("F", "f4"),
}


def _itk() -> Any:
    try:
        import itk
    except ImportError as error:
        raise ScanError("NRRD and MetaImage need ITK: pip install 'monai-psl[itk]'") from error
    return itk


def _header_text(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1 << 20).decode("latin-1")
    end = re.search(r"\r?\n\r?\n" if start.startswith("NRRD") else r"ElementDataFile.*\n", start)
    return start[: end.end()] if end else start


def _mark(header: str) -> Mark | None:
    found = re.search(rf"^{_MARK_KEY} *:?= *(.*)", header, re.MULTILINE)
    return Mark.parse(found[1]) if found else None


def _utf8(text: str) -> str:
    """ITK reads notes in any encoding, but takes back only UTF-8."""
    return text.encode(errors="replace").decode()


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # whose last line is the cause, after places in ITK's source
        raise damaged(path, str(error).strip().splitlines()[-1][:160]) from error


class ItkScan(VolumeScan):
    def __init__(self, path: Path, kind: str, scale: Scale | None) -> None:
        self.format = kind
        header, image_io = _header_text(path), self.image_io()
        image_io.SetFileName(str(path))
        with _as_damage(path):
            image_io.ReadImageInformation()
        axes = range(image_io.GetNumberOfDimensions())
        if image_io.GetNumberOfComponents() != 1 or len(axes) not in (2, 3, 4):
            raise NotEligible("not an image with one real number for each voxel")
        component = image_io.GetComponentTypeAsString(image_io.GetComponentType())
        self._pixel_type, dtype = _PIXEL_TYPES.get(component, ("D", "f8"))
        self.full_size = [image_io.GetDimensions(axis) for axis in axes]
        self.spacing = [image_io.GetSpacing(axis) for axis in axes]
        self.origin = [image_io.GetOrigin(axis) for axis in axes]
        self.direction = np.array([image_io.GetDirection(axis) for axis in axes]).T
        spatial = min(len(axes), 3)
        lps = np.eye(4)
        lps[:spatial, :spatial] = (self.direction * self.spacing)[:spatial, :spatial]
        lps[:spatial, 3] = self.origin[:spatial]
        super().__init__(
            path,
            size=self.full_size,
            spacing_mm=self.spacing,
            affine=LPS_TO_RAS @ lps,
            dtype=np.dtype(dtype),
            encoding=Encoding().scaled(scale),
            mark=_mark(header),
        )
        self.compressed = bool(_COMPRESSED.search(header))
        self._voxel_bytes = math.prod(self.shape) * image_io.GetComponentSize()
        self._data_offset = 0
        self._check_holds(header)
        self.lay_out()
        self.notes: dict[str, str] = {}
        self._all: np.ndarray | None = None

    def image_io(self) -> Any:
        return (_itk().NrrdImageIO if self.format == "nrrd" else _itk().MetaImageIO).New()

    def _check_holds(self, header: str) -> None:
        """ITK allocates first, and takes a MetaImage that is cut short without complaint."""
        named = _DATA_FILE.search(header)
        if named is None or named[1].upper() == "LOCAL":
            self._data_offset = len(header)
        elif named[1].startswith("LIST") or "%" in named[1]:
            raise ScanError(f"{self.path.name} spreads its voxels over many files; save it as one file")
        else:
            data = self.path.parent / named[1]
            if not data.is_file():
                raise ScanError(f"{self.path.name} needs its data file {data.name}, which is missing")
            self.files = (self.path, data)
        held = self.files[-1].stat().st_size - self._data_offset
        if declared := _COMPRESSED_SIZE.search(header):
            held = held if held >= int(declared[1]) else 0
        needed = math.prod(self.shape) if _AS_TEXT.search(header) else self._voxel_bytes
        if held * (MAX_DEFLATE_RATIO if self.compressed else 1) < needed:
            raise damaged(self.path, "cut short: it cannot hold the voxels it claims")

    def _check_inflates(self) -> None:
        """ITK returns whatever was in memory where a MetaImage's compressed data is bad or ends early."""
        inflater, size = isal_zlib.decompressobj(47), 0
        with self.files[-1].open("rb") as file:
            file.seek(self._data_offset)
            while not inflater.eof and (piece := file.read(1 << 16)):
                size += len(inflater.decompress(piece))
        if size < self._voxel_bytes:
            raise damaged(self.path, "cut short: it holds fewer voxels than it claims")

    def load(self, volume: int) -> np.ndarray:
        if self._all is None:
            if self.compressed and self.format == "metaimage":
                self._check_inflates()
            itk = _itk()
            image_type = itk.Image[getattr(itk, self._pixel_type), len(self.full_size)]
            reader = itk.ImageFileReader[image_type].New(FileName=str(self.path), ImageIO=self.image_io())
            with _as_damage(self.path):
                reader.Update()
            image = reader.GetOutput()
            keys = [key for key in image.GetMetaDataDictionary().GetKeys() if key[:4] not in ("ITK_", "NRRD")]
            self.notes = {key: image[key] for key in keys if isinstance(image[key], str)}
            self._all = itk.array_view_from_image(image).reshape(self.volumes, *self.size[::-1])
        return np.asarray(self._all[volume])

    def close(self) -> None:
        super().close()
        self._all = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_all": None}


class ItkSink(Sink):
    def __init__(self, scan: ItkScan, target: Path) -> None:
        self._scan, self.targets = scan, [target]
        stem, suffix = split_suffix(target.name)
        # ITK goes by the suffix, which it knows only in lower case.
        self._itk_name = stem + (suffix.lower() or _SUFFIXES[scan.format])
        if suffix.lower() in _DETACHED:
            self.sidecars = (target.with_name(stem + _DETACHED[suffix.lower()][scan.compressed]),)

    @staticmethod
    def mark_of(path: Path) -> Mark | None:
        return _mark(_header_text(path))

    @contextmanager
    def open(self, drafts: list[Path], description: str) -> Iterator[None]:
        scan, itk = self._scan, _itk()
        self._values = np.empty((scan.volumes, *scan.size[::-1]), scan.dtype)
        yield
        image = itk.image_view_from_array(self._values.reshape(scan.full_size[::-1]), is_vector=False)
        image.SetSpacing(scan.spacing)
        image.SetOrigin(scan.origin)
        image.SetDirection(itk.matrix_from_array(np.ascontiguousarray(scan.direction)))
        for key, note in {**scan.notes, _MARK_KEY: description}.items():
            image[_utf8(key)] = _utf8(note)
        folder = drafts[0].parent
        image_io = scan.image_io()
        image_io.SetCompressionLevel(1)
        writer = itk.ImageFileWriter[type(image)].New(
            Input=image,
            FileName=str(folder / self._itk_name),
            ImageIO=image_io,
            UseCompression=scan.compressed,
        )
        try:
            writer.Update()
        except RuntimeError as error:
            raise OSError(str(error).strip().splitlines()[-1]) from error
        for name, draft in zip([self._itk_name, *(path.name for path in self.sidecars)], drafts, strict=True):
            (folder / name).rename(draft)

    def put(self, index: int, values: np.ndarray) -> None:
        volume, depth = divmod(index, self._scan.depth)
        self._scan.as_slices(self._values[volume])[depth] = values
