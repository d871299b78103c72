"""NRRD. ITK would drop the units and kinds, and takes a list of volumes for vectors."""

import re
from pathlib import Path

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Mark, Record
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.problems import NotEligible, damaged
from monai_psl.io.sources import SourceFile
from monai_psl.io.text_headers import MARK_KEY, TextHeaderSink, data_file, geometry, mm_per_unit, read_header
from monai_psl.io.voxels import Packing, Voxels, VoxelScan

_TYPES = {
    r"signed char|int8(_t)?": "i1",
    r"uchar|unsigned char|uint8(_t)?": "u1",
    r"(signed )?short( int)?|int16(_t)?": "i2",
    r"ushort|unsigned short( int)?|uint16(_t)?": "u2",
    r"(signed )?int|int32(_t)?": "i4",
    r"uint|unsigned int|uint32(_t)?": "u4",
    r"(signed )?long ?long( int)?|int64(_t)?": "i8",
    r"ulonglong|unsigned long long( int)?|uint64(_t)?": "u8",
    r"float": "f4",
    r"double": "f8",
}
_PACKINGS: dict[str, Packing] = {
    "raw": "raw",
    **dict.fromkeys(("gzip", "gz"), "gzip"),
    **dict.fromkeys(("bzip2", "bz2"), "bzip2"),
    **dict.fromkeys(("ascii", "text", "txt"), "text"),
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_VOLUME_KINDS = ("list", "time", "stub", "scalar")
_SIGNS_TO_RAS = {r"right-anterior-.*|rast?": (1, 1, 1), r"left-anterior-.*|last?": (-1, 1, 1)}
_REWRITTEN = ("encoding", "endian", "datafile", "lineskip", "byteskip", "min", "max", MARK_KEY.lower())


def _field(line: str) -> tuple[str, str]:
    """A line's name, in lower case without spaces, and its value. A user's own pair keeps its `=`."""
    name, _, value = line.partition(":")
    return name.lower().replace(" ", ""), value.strip()


def _vectors(text: str) -> list[list[float]]:
    """An empty one stands for `none`."""
    found = re.findall(r"\(([^)]*)\)|none", text)
    return [[float(number) for number in vector.split(",")] if vector else [] for vector in found]


class NrrdScan(VoxelScan):
    format = "nrrd"

    def __init__(self, source: SourceFile, scale: Scale | None = None) -> None:
        self._lines, end = read_header(source, "")
        pairs = [_field(line) for line in self._lines[1:]]
        fields = {name: value for name, value in pairs if not value.startswith("=")}
        for required in ("type", "sizes", "encoding"):
            if required not in fields:
                raise damaged(source.path, f"its header gives no {required}")
        size = [int(length) for length in fields["sizes"].split()]
        code = next(
            (code for name, code in _TYPES.items() if re.fullmatch(name, fields["type"].lower())), "V1"
        )
        spatial = _spatial_axes(fields, len(size))
        others = [axis for axis in range(len(size)) if axis not in spatial]
        spacing_mm, affine = _geometry(fields, spatial)
        super().__init__(
            source,
            size=[*[*(size[axis] for axis in spatial), 1][:3], *(size[axis] for axis in others)],
            spacing_mm=list(spacing_mm),
            affine=affine,
            dtype=np.dtype((">" if fields.get("endian", "").lower() == "big" else "<") + code),
            encoding=Encoding().scaled(scale),
            mark=Mark.parse(dict(pairs).get(MARK_KEY.lower(), "")[1:].strip()),
        )
        if others and others[0] < spatial[-1]:
            self.volume_axis = others[0]
        self.place(self._voxels(source, fields, end))

    def _voxels(self, source: SourceFile, fields: dict[str, str], start: int) -> Voxels:
        packing = _PACKINGS.get(fields["encoding"].lower())
        if packing is None:
            raise ScanError(
                f"{source.path.name} has an encoding that is not supported; save it raw or as gzip"
            )
        if "datafile" in fields:
            source, start = data_file(source, fields["datafile"]), 0
        if lines := int(fields.get("lineskip", 0)):
            with source.open() as stream:
                stream.seek(start)
                start += sum(len(line) for _, line in zip(range(lines), stream, strict=False))
        skip = int(fields.get("byteskip", 0))
        if skip < 0 and packing != "raw":
            raise ScanError(f"{self.path.name} has a byte skip of -1, which is supported only for raw data")
        return Voxels(
            source, packing, start, max(source.size - start - self.voxel_bytes, 0) if skip < 0 else skip
        )

    def sink(self, target: Path, data: Path | None) -> "NrrdSink":
        return NrrdSink(self, self._lines, target, data)


def _spatial_axes(fields: dict[str, str], count: int) -> list[int]:
    kinds = fields.get("kinds", "").lower().split() or ["domain"] * count
    vectors = _vectors(fields.get("spacedirections", "")) or [[1.0]] * count
    spatial = [
        axis
        for axis, (kind, vector) in enumerate(zip(kinds, vectors, strict=True))
        if kind in _SPATIAL_KINDS and any(vector[:3])
    ][:3]
    is_scalar = all(kind in _SPATIAL_KINDS + _VOLUME_KINDS for kind in kinds)
    if not is_scalar or len(spatial) < 2 or not 0 <= count - len(spatial) <= 1:
        raise NotEligible("not an image with one real number for each voxel")
    return spatial


def _geometry(fields: dict[str, str], spatial: list[int]) -> tuple[np.ndarray, np.ndarray]:
    def to_mm(name: str, axes: list[int]) -> np.ndarray:
        units = re.findall(r'"([^"]*)"', fields.get(name, "")) or fields.get(name, "").split() or [""]
        return np.array([mm_per_unit(units[min(axis, len(units) - 1)]) for axis in axes])

    if vectors := _vectors(fields.get("spacedirections", "")):
        steps = np.array([vectors[axis][:3] for axis in spatial])
        mm = to_mm("spaceunits", list(range(steps.shape[1])))
        origin = (_vectors(fields.get("spaceorigin", "")) or [[]])[0][:3] or [0.0] * len(mm)
        spacing_mm, affine = geometry(steps * mm, origin * mm)
    else:
        spacings = [float(spacing) for spacing in fields.get("spacings", "").split()] or [np.nan] * 4
        mm = to_mm("units" if "units" in fields else "spaceunits", spatial)
        spacing_mm, affine = geometry(np.diag([spacings[axis] for axis in spatial] * mm), [])
    space = fields.get("space", "").lower()
    signs = next((signs for name, signs in _SIGNS_TO_RAS.items() if re.fullmatch(name, space)), (-1, -1, 1))
    return spacing_mm, np.diag([*signs, 1]) @ affine


class NrrdSink(TextHeaderSink):
    packing = "gzip"

    def header(self, record: Record, data_bytes: int) -> list[str]:
        magic, *lines = self.lines
        return [
            max(magic, "NRRD0002"),  # the first version with key-value pairs
            *(line for line in lines if line and _field(line)[0] not in _REWRITTEN),
            f"endian: {'big' if self.dtype.str[0] == '>' else 'little'}",
            f"encoding: {'gzip' if self.compressed else 'raw'}",
            f"{MARK_KEY}:={record.text()}",
            f"data file: {self.data_name}" if self.data_name else "",
        ]
