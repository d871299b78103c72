"""The little that is kept of each DICOM file's header: enough to order its frames and read them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileDataset

from monai_psl.errors import ScanError
from monai_psl.io.calibration import SCALE_CURE
from monai_psl.io.dicom import codecs, eligibility
from monai_psl.io.dicom.elements import integer, items, numbers, raw, shown, tag, text
from monai_psl.io.dicom.files import Spans, at_end, locate_frames, open_dicom, transfer_syntax
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.problems import check_size, damaged, reading, without_warnings
from monai_psl.io.sources import SourceFile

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
_EXPOSURE_ATTRIBUTES = (
    ("CTXRayDetailsSequence", "KVP"),
    ("CTExposureSequence", "XRayTubeCurrentInmA", "XRayTubeCurrent"),
    ("CTExposureSequence", "ExposureInmAs", "Exposure"),
    ("CTExposureSequence", "CTDIvol"),
)


@lru_cache(maxsize=1024)
def _shared[Value](value: Value) -> Value:
    """One object for the many slices that have an equal value."""
    return value


@dataclass(frozen=True, slots=True)
class Instance:
    """One file. `may_be_raw` if its scale has no room for air, and it does not say that it is in HU."""

    source: SourceFile
    sop_class: str
    sop_instance: str
    syntax: str
    compressed: bool
    shape: tuple[int, int]
    dtype: np.dtype
    frame_count: int
    may_be_raw: bool

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def is_deflated(self) -> bool:
        return self.syntax == uid.DeflatedExplicitVRLittleEndian

    def inflated(self) -> bytes:
        with reading(self.path), without_warnings, open_dicom(self.source) as (_, stream):
            stream.seek(0)
            return stream.read()


@dataclass(frozen=True, slots=True)
class Frame:
    """One slice.

    Attributes:
        phase: The values that may tell apart slices at one position.
        exposure: kVp, mA, mAs and CTDIvol; NaN where the header has none.
    """

    instance: Instance
    index: int
    spans: Spans
    encoding: Encoding
    pixel_mm: tuple[float, ...]
    has_spacing: bool
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    thickness_mm: float | None
    step_mm: float
    kernel: str
    exposure: tuple[float, ...]
    phase: tuple[bytes, ...]
    number: int | None
    time: bytes

    def read(self, inflated: bytes | None = None) -> np.ndarray:
        """The stored values. `inflated` saves inflating a deflated file again."""
        instance = self.instance
        with reading(instance.path):
            data = self.data(inflated)
            if instance.compressed:
                values = codecs.DECODERS[instance.syntax](data, instance.shape, instance.dtype)
            else:
                big_endian = instance.syntax == uid.ExplicitVRBigEndian
                values = np.frombuffer(data, instance.dtype.newbyteorder(">" if big_endian else "<"))
            values = values.reshape(instance.shape).astype(instance.dtype, copy=False)
            return codecs.keep_bits(values, self.encoding.bits or 0)

    def data(self, inflated: bytes | None = None) -> bytes:
        """The bytes that the file has for it."""
        if self.instance.is_deflated:
            whole = inflated or self.instance.inflated()
            return b"".join(whole[offset : offset + length] for offset, length in self.spans)
        pieces = []
        with self.instance.source.open() as stream:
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


def read_frames(source: SourceFile, dataset: FileDataset, stream: Any, scale: Scale | None) -> list[Frame]:
    """The frames of a CT image. Raises `NotEligible` if they are no slices in HU."""
    path = source.path
    if at_end(stream):
        raise damaged(path, "cut short: it has no pixel data")
    macros, says_hu = frame_macros(dataset), False
    eligibility.check_pixels(dataset)
    for macro in macros:
        frame_type = text(macro("CTImageFrameTypeSequence"), "FrameType")
        rescale_type = text(macro("PixelValueTransformationSequence"), "RescaleType")
        eligibility.check_content(f"{text(dataset, 'ImageType')}\\{frame_type}", rescale_type)
        says_hu |= eligibility.says_hu(rescale_type)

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
    if count != len(macros) and has_functional_groups(dataset):
        raise damaged(path, f"it claims {count} frames and describes {len(macros)}")

    syntax = transfer_syntax(dataset)
    spans, compressed = locate_frames(
        source, stream, count, rows * columns * dtype.itemsize, syntax == uid.ExplicitVRBigEndian
    )
    if compressed and syntax not in codecs.DECODERS:
        raise ScanError(
            f"{path.name} is compressed as {uid.UID(syntax).name}, which is not supported; "
            "export it uncompressed, or convert it with DCMTK's dcmdjpeg"
        )
    sop_class, sop_instance = sop_identity(dataset)
    default_class = uid.CTImageStorage if count == 1 else uid.EnhancedCTImageStorage
    padding = _declared_padding(dataset, dtype)
    encodings = [_shared(_encoding(path, macro, dtype, bits, padding, scale)) for macro in macros]
    has_no_air = dtype.kind == "u" and encodings[0].slope > 0 and encodings[0].intercept >= 0
    instance = Instance(
        source,
        _shared(sop_class or default_class),
        sop_instance,
        _shared(syntax),
        compressed,
        _shared((rows, columns)),
        dtype,
        count,
        may_be_raw=has_no_air and not says_hu,
    )
    frames = [
        _frame(instance, index, spans[index], macro, encodings[index]) for index, macro in enumerate(macros)
    ]
    return _plain_volume(dataset, frames[0], spans) if count > len(frames) else frames


def has_functional_groups(dataset: Dataset) -> bool:
    return any(tag(f"{kind}FunctionalGroupsSequence") in dataset for kind in ("Shared", "PerFrame"))


def _plain_volume(dataset: Dataset, first: Frame, spans: list[Spans]) -> list[Frame]:
    """Cone-beam scanners put many frames in one CT Image. Only offsets say which way they run."""
    offsets_mm = numbers(dataset, "GridFrameOffsetVector") or numbers(dataset, "SliceLocationVector")
    positions: list[tuple[float, ...]] = [()] * len(spans)
    if len(offsets_mm) == len(spans) and first.position and first.orientation:
        across = np.cross(first.orientation[:3], first.orientation[3:])
        positions = [tuple((first.position + across * (mm - offsets_mm[0])).tolist()) for mm in offsets_mm]
    return [
        replace(first, index=index, spans=spans[index], position=positions[index])
        for index in range(len(spans))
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
    has_spacing = len(pixel_mm) == 2 and min(pixel_mm) > 0
    thickness_mm = abs(sum(numbers(measures, "SliceThickness")[:1]))
    exposure = (
        next((value for keyword in keywords for value in numbers(macro(group), keyword)), math.nan)
        for group, *keywords in _EXPOSURE_ATTRIBUTES
    )
    return Frame(
        instance,
        index,
        spans,
        encoding,
        pixel_mm=_shared(pixel_mm) if has_spacing else (1.0, 1.0),
        has_spacing=has_spacing,
        orientation=_shared(orientation) if _spans_a_plane(orientation) else (),
        position=position if len(position) == 3 else (),
        thickness_mm=thickness_mm or None,
        step_mm=abs(sum(numbers(measures, "SpacingBetweenSlices")[:1])) or thickness_mm or 1.0,
        kernel=_shared(shown(phase[-1])),
        exposure=_shared(tuple(exposure)),
        phase=_shared((*phase, raw(top, "ImageType"))),
        number=integer(top, "InstanceNumber"),
        time=raw(top, "AcquisitionTime") + raw(top, "ContentTime"),
    )
