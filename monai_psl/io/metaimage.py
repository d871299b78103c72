"""MetaImage: `.mha`, and `.mhd` with its data file."""

from pathlib import Path

import numpy as np

from monai_psl.io.derivation import Mark, Record
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.problems import NotEligible, damaged
from monai_psl.io.scan import LPS_TO_RAS
from monai_psl.io.sources import SourceFile
from monai_psl.io.text_headers import MARK_KEY, TextHeaderSink, data_file, geometry, mm_per_unit, read_header
from monai_psl.io.voxels import Packing, Voxels, VoxelScan

_TYPES = {
    **{"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4"},
    **{"LONG": "i4", "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8"},
}
_REWRITTEN = (
    *("BinaryData", "BinaryDataByteOrderMSB", "ElementByteOrderMSB", "CompressedData", "CompressedDataSize"),
    *("HeaderSize", "ElementMin", "ElementMax", "ElementDataFile", MARK_KEY),
)


def _field(line: str) -> tuple[str, str]:
    name, _, value = line.partition("=")
    return name.strip(), value.strip()


class MetaImageScan(VoxelScan):
    format = "metaimage"

    def __init__(self, source: SourceFile, scale: Scale | None = None) -> None:
        self._lines, end = read_header(source, r"\s*ElementDataFile\s*=.*")
        fields = dict(map(_field, self._lines))

        def numbers(*names: str) -> list[float]:
            return [float(number) for number in next(filter(None, map(fields.get, names)), "").split()]

        def is_set(name: str, default: str = "False") -> bool:
            return fields.get(name, default).startswith(("T", "t", "1"))

        if fields.get("ObjectType", "Image") != "Image":
            raise NotEligible("not an image in a known format")
        for required in ("DimSize", "ElementType", "ElementDataFile"):
            if not fields.get(required):
                raise damaged(source.path, f"its header gives no {required}")
        size = [int(length) for length in fields["DimSize"].split()]
        if numbers("ElementNumberOfChannels") not in ([], [1]) or len(size) not in (2, 3, 4):
            raise NotEligible("not an image with one real number for each voxel")
        mm, axes = mm_per_unit(fields.get("DistanceUnits", "").strip("?")), min(len(size), 3)
        directions = np.reshape(
            numbers("TransformMatrix", "Rotation", "Orientation") or np.eye(len(size)), (len(size), -1)
        )
        spacing = np.array(numbers("ElementSpacing", "ElementSize") or [np.nan] * len(size))
        spacing_mm, lps = geometry(
            mm * spacing[:axes, None] * directions[:axes, :axes],
            [mm * place for place in numbers("Offset", "Position", "Origin")[:axes]],
        )
        big_endian = is_set("BinaryDataByteOrderMSB") or is_set("ElementByteOrderMSB")
        super().__init__(
            source,
            size=size,
            spacing_mm=list(spacing_mm),
            affine=LPS_TO_RAS @ lps,
            dtype=np.dtype("<>"[big_endian] + _TYPES.get(fields["ElementType"].removeprefix("MET_"), "V1")),
            encoding=Encoding().scaled(scale),
            mark=Mark.parse(fields.get(MARK_KEY, "")),
        )
        if fields["ElementDataFile"].upper() != "LOCAL":
            source, end = data_file(source, fields["ElementDataFile"]), 0
        packing: Packing = (
            "zlib" if is_set("CompressedData") else "raw" if is_set("BinaryData", "T") else "text"
        )
        header_bytes = int(fields.get("HeaderSize", 0))
        start = max(source.size - self.voxel_bytes, end) if header_bytes < 0 else header_bytes or end
        if packing == "zlib" and start + sum(numbers("CompressedDataSize")) > source.size:
            raise damaged(self.path, "cut short in its compressed voxels")
        self.place(Voxels(source, packing, start))

    def sink(self, target: Path, data: Path | None) -> "MetaImageSink":
        return MetaImageSink(self, self._lines, target, data)


class MetaImageSink(TextHeaderSink):
    packing = "zlib"

    def header(self, record: Record, data_bytes: int) -> list[str]:
        return [
            *(line for line in self.lines if _field(line)[0] not in _REWRITTEN),
            "BinaryData = True",
            f"BinaryDataByteOrderMSB = {self.dtype.str[0] == '>'}",
            f"CompressedData = {self.compressed}",
            *[f"CompressedDataSize = {data_bytes:>14}"] * self.compressed,
            f"{MARK_KEY} = {record.text(400)}",  # ITK fails on a value of 500 letters
            f"ElementDataFile = {self.data_name or 'LOCAL'}",
        ]
