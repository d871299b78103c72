"""The little that is kept of each DICOM file's header: enough to order its frames and read them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileDataset

from monai_psl.errors import ScanError
from monai_psl.io.calibration import SCALE_CURE
from monai_psl.io.dicom import codecs, eligibility
from monai_psl.io.dicom.elements import integer, items, numbers, raw, text
from monai_psl.io.dicom.files import Spans, at_end, locate_frames, open_dicom, transfer_syntax
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.scan import check_size, damaged, reading

Macros = Callable[[str], Dataset]
"""Gives the data set that holds a functional group's attributes for one frame."""

_PHASE_ATTRIBUTES = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("FrameContentSequence", "StackID"),
    ("", "TemporalPositionIdentifier"),
    ("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase"),
    ("", "AcquisitionNumber"),
    ("PixelMeasuresSequence", "SliceThickness"),
    ("CTReconstructionSequence", "ConvolutionKernel"),
)


@dataclass(frozen=True, slots=True)
class Instance:
    """One file."""

    path: Path
    sop_class: str
    sop_instance: str
    syntax: str
    compressed: bool
    shape: tuple[int, int]
    dtype: np.dtype
    frame_count: int


@dataclass(frozen=True, slots=True)
class Frame:
    """One slice. `phase` holds the attributes that may tell apart slices at one position."""

    instance: Instance
    index: int
    spans: Spans
    encoding: Encoding
    pixel_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    thickness_mm: float
    kernel: str
    phase: tuple[bytes, ...]
    number: int | None
    time: bytes

    def read(self) -> np.ndarray:
        """The stored values."""
        instance = self.instance
        with reading(instance.path):
            if instance.syntax == uid.DeflatedExplicitVRLittleEndian:
                with open_dicom(instance.path) as (_, stream):
                    data = self._bytes(stream)
            else:
                with instance.path.open("rb") as stream:
                    data = self._bytes(stream)
            if instance.compressed:
                values = codecs.DECODERS[instance.syntax](data, instance.shape, instance.dtype)
            else:
                big_endian = instance.syntax == uid.ExplicitVRBigEndian
                values = np.frombuffer(data, instance.dtype.newbyteorder(">" if big_endian else "<"))
            values = values.reshape(instance.shape).astype(instance.dtype, copy=False)
            return codecs.keep_bits(values, self.encoding.bits or 0)

    def _bytes(self, stream: Any) -> bytes:
        pieces = []
        for offset, length in self.spans:
            stream.seek(offset)
            pieces.append(stream.read(length))
        return b"".join(pieces)


def sop_identity(dataset: FileDataset) -> tuple[str, str]:
    """Class and instance UID. Anonymisers blank them in the data set and forget the file meta."""
    sop_class = text(dataset, "SOPClassUID")
    if sop_class not in uid.UID_dictionary:
        sop_class = text(dataset.file_meta, "MediaStorageSOPClassUID") or sop_class
    return sop_class, text(dataset, "SOPInstanceUID") or text(dataset.file_meta, "MediaStorageSOPInstanceUID")


def frame_macros(dataset: Dataset) -> list[Macros]:
    """For each frame, a look-up through its own groups, the shared ones, then the top level."""
    shared = {}
    shared_groups = items(dataset, "SharedFunctionalGroupsSequence")

    def macros_of(groups: Dataset) -> Macros:
        def macro(keyword: str) -> Dataset:
            if not keyword:
                return dataset
            if keyword not in shared:
                shared[keyword] = [found for group in shared_groups for found in items(group, keyword)]
            return (items(groups, keyword) or shared[keyword] or [dataset])[0]

        return macro

    per_frame = items(dataset, "PerFrameFunctionalGroupsSequence") or [Dataset()] * len(shared_groups)
    return [macros_of(groups) for groups in per_frame] or [lambda keyword: dataset]


def read_frames(path: Path, dataset: FileDataset, stream: Any, scale: Scale | None) -> list[Frame]:
    """The frames of a CT image. Raises `NotEligible` if they are no slices in HU."""
    if at_end(stream):
        raise damaged(path, "cut short: it has no pixel data")
    macros = frame_macros(dataset)
    eligibility.check_pixels(dataset)
    for macro in macros:
        frame_type = text(macro("CTImageFrameTypeSequence"), "FrameType")
        rescale_type = text(macro("PixelValueTransformationSequence"), "RescaleType")
        eligibility.check_content(f"{text(dataset, 'ImageType')}\\{frame_type}", rescale_type)

    rows, columns, allocated = (integer(dataset, name) for name in ("Rows", "Columns", "BitsAllocated"))
    if rows is None or columns is None or allocated is None:
        raise damaged(path, "its header does not give the image's size")
    count, bits = integer(dataset, "NumberOfFrames") or 1, integer(dataset, "BitsStored") or allocated
    check_size(path, (count, rows, columns))
    if allocated not in (8, 16, 32) or not 1 < bits <= allocated:
        raise damaged(path, f"it claims {bits} bits stored in {allocated}")
    if integer(dataset, "HighBit") not in (None, bits - 1):
        raise damaged(path, "its HighBit is not one less than its BitsStored")
    dtype = np.dtype(f"<{'i' if integer(dataset, 'PixelRepresentation') else 'u'}{allocated // 8}")
    if count != len(macros):
        raise damaged(path, f"it claims {count} frames and describes {len(macros)}")

    syntax = transfer_syntax(dataset)
    spans, compressed = locate_frames(
        path, stream, count, rows * columns * dtype.itemsize, syntax == uid.ExplicitVRBigEndian
    )
    if compressed and syntax not in codecs.DECODERS:
        raise ScanError(
            f"{path.name} is compressed as {uid.UID(syntax).name}, which is not supported; "
            "export it uncompressed, or convert it with DCMTK's dcmdjpeg"
        )
    sop_class, sop_instance = sop_identity(dataset)
    default_class = uid.CTImageStorage if count == 1 else uid.EnhancedCTImageStorage
    instance = Instance(
        path, sop_class or default_class, sop_instance, syntax, compressed, (rows, columns), dtype, count
    )
    padding = _declared_padding(dataset, dtype)
    return [
        _frame(instance, index, spans[index], macro, _encoding(path, macro, dtype, bits, padding, scale))
        for index, macro in enumerate(macros)
    ]


def _declared_padding(dataset: Dataset, dtype: np.dtype) -> tuple[int, int] | None:
    value, limit = integer(dataset, "PixelPaddingValue"), integer(dataset, "PixelPaddingRangeLimit")
    if value is None:
        return None
    # The tag's VR is often wrong, as with 63536 for -2000: its bits count.
    ends = np.array([value, value if limit is None else limit]).astype(f"{dtype.kind}2")
    return int(ends.min()), int(ends.max())


def _encoding(
    path: Path,
    macro: Macros,
    dtype: np.dtype,
    bits: int,
    padding: tuple[int, int] | None,
    scale: Scale | None,
) -> Encoding:
    rescale = macro("PixelValueTransformationSequence")
    slope, intercept = numbers(rescale, "RescaleSlope"), numbers(rescale, "RescaleIntercept")
    unreadable = (raw(rescale, "RescaleSlope") and not slope) or (
        raw(rescale, "RescaleIntercept") and not intercept
    )
    encoding = Encoding(slope[0] if slope else 1.0, intercept[0] if intercept else 0.0, bits, padding)
    if unreadable or not 1e-12 < abs(encoding.slope) < 1e12 or abs(encoding.intercept) > 1e12:
        raise damaged(path, "its rescale slope or intercept is no usable number")
    if scale is not None:
        return encoding.scaled(scale)
    if not intercept:
        raise ScanError(
            f"{path.name} has no rescale tags, so its values are not known to be HU; {SCALE_CURE}"
        )
    holds_no_air = dtype.kind == "u" and encoding.slope > 0 and encoding.intercept >= 0
    if holds_no_air and not eligibility.says_hu(text(rescale, "RescaleType")):
        raise ScanError(
            f"{path.name} is not in HU: its scale cannot go below 0, as if uncalibrated; {SCALE_CURE}"
        )
    return encoding


def _spans_a_plane(orientation: tuple[float, ...]) -> bool:
    """Whether these are two unit vectors at a right angle. Anonymisers may write zeros."""
    if len(orientation) != 6:
        return False
    row, column = orientation[:3], orientation[3:]
    lengths = (math.hypot(*row), math.hypot(*column), math.dist(row, column) / math.sqrt(2))
    return all(abs(length - 1) < 0.02 for length in lengths)


def _frame(instance: Instance, index: int, spans: Spans, macro: Macros, encoding: Encoding) -> Frame:
    top, measures = macro(""), macro("PixelMeasuresSequence")
    pixel_mm = numbers(measures, "PixelSpacing")
    orientation = numbers(macro("PlaneOrientationSequence"), "ImageOrientationPatient")
    position = numbers(macro("PlanePositionSequence"), "ImagePositionPatient")
    phase = tuple(raw(macro(group), keyword) for group, keyword in _PHASE_ATTRIBUTES)
    return Frame(
        instance,
        index,
        spans,
        encoding,
        pixel_mm=pixel_mm if len(pixel_mm) == 2 and min(pixel_mm) > 0 else (1.0, 1.0),
        orientation=orientation if _spans_a_plane(orientation) else (),
        position=position if len(position) == 3 else (),
        thickness_mm=abs(sum(numbers(measures, "SliceThickness")[:1])) or 1.0,
        kernel="".join(filter(str.isprintable, phase[-1].decode("latin-1"))),
        phase=(*phase, raw(top, "ImageType")),
        number=integer(top, "InstanceNumber"),
        time=raw(top, "AcquisitionTime") + raw(top, "ContentTime"),
    )
