"""The header of a derived instance: its source's, with what PS3.3 says must change."""

import math
import os
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone

from pydicom import uid
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.dataset import Dataset, FileDataset
from pydicom.valuerep import TEXT_VR_DELIMS

from monai_psl import __version__
from monai_psl.io.derivation import EARLIER, Record
from monai_psl.io.dicom.codecs import lossy_method
from monai_psl.io.dicom.elements import Changes, Transcoder, change, item, items, raw, text
from monai_psl.io.dicom.files import file_meta
from monai_psl.io.dicom.instance import Frame, Instance, has_functional_groups
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.dicom.series_identity import new_uid, series_description, series_number, series_uid

UNCERTAINTY_SLOPE = 0.02

_PRODUCT = "monai-psl"
_DERIVATION_BYTES = 1024
_PIXEL_CONTRASTS = {"denoised": "FILTERED", "simulated": "ADDITION", "uncertainty": "STD_DEVIATION"}
_MULTI_ENERGY = ("VMI", "MAT_REMOVED", "MAT_MODIFIED")
_SCANNER = (
    *("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "DeviceUID", "SoftwareVersions"),
    *("StationName", "SpatialResolution", "DateOfLastCalibration", "TimeOfLastCalibration"),
)
_INSTITUTION = ("InstitutionName", "InstitutionAddress", "InstitutionalDepartmentName")
_STALE = (
    *("SmallestImagePixelValue", "LargestImagePixelValue", "IconImageSequence"),
    *("SmallestPixelValueInSeries", "LargestPixelValueInSeries"),
    *("DigitalSignaturesSequence", "MACParametersSequence", "DataSetTrailingPadding"),
    *("ExtendedOffsetTable", "ExtendedOffsetTableLengths", "EncapsulatedPixelDataValueTotalLength"),
    *("InstanceCreatorUID", "GantryID", "UDISequence", "LengthToEnd"),
    *("SourceImageSequence", "SourceImageEvidenceSequence", "SourceInstanceSequence"),
    *("SmallestImagePixelValueInPlane", "LargestImagePixelValueInPlane", "HistogramSequence"),
    *(
        "DateOfManufacture",
        "DateOfInstallation",
        "ManufacturerDeviceClassUID",
        "SeriesDescriptionCodeSequence",
    ),
    *("SOPInstanceStatus", "SOPAuthorizationDateTime", "SOPAuthorizationComment", "InstanceOriginStatus"),
    *("AuthorizationEquipmentCertificationNumber", "InstanceCoercionDateTime", "OriginalAttributesSequence"),
    *(
        "StorageMediaFileSetID",
        "StorageMediaFileSetUID",
        "RetrieveAETitle",
        "RetrieveURL",
        "InstanceAvailability",
    ),
)
_UNCERTAINTY_RESCALE = change(
    RescaleSlope=str(UNCERTAINTY_SLOPE), RescaleIntercept="0", RescaleType="HU", ModalityLUTSequence=None
)
_UNCERTAINTY_WINDOW = change(
    WindowCenter="25",
    WindowWidth="50",
    WindowCenterWidthExplanation=None,
    VOILUTSequence=None,
    VOILUTFunction=None,
)
_UNCERTAINTY_PIXELS = change(BitsAllocated=16, BitsStored=16, HighBit=15, PixelRepresentation=0) | change(
    PixelPaddingValue=None, PixelPaddingRangeLimit=None
)


def _code(value: str, meaning: str, scheme: str = "DCM") -> bytes:
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


_DERIVATION_CODES = {
    "denoised": _code("113087", "Smoothing"),
    "simulated": _code("LOWDOSE", "Simulated dose reduction", "99MONAIPSL"),
    "uncertainty": _code("UNCERTAINTY", "Standard error of the denoised value", "99MONAIPSL"),
}
_SOURCE_PURPOSE = _code("121322", "Source image for image processing operation")
_ACQUISITION_EQUIPMENT = _code("109101", "Acquisition Equipment")
_PROCESSING_EQUIPMENT = _code("109102", "Processing Equipment")
_UNCERTAINTY_MAPPING = change(
    RealWorldValueMappingSequence=[
        item(
            LUTExplanation="Standard error of the denoised value",
            LUTLabel="UNCERTAINTY",
            MeasurementUnitsCodeSequence=[_code("[hnsf'U]", "Hounsfield unit", "UCUM")],
            RealWorldValueFirstValueMapped=0,
            RealWorldValueLastValueMapped=2**16 - 1,
            RealWorldValueIntercept=0.0,
            RealWorldValueSlope=UNCERTAINTY_SLOPE,
        )
    ]
)


def _can_be_cited(instance: Instance) -> bool:
    """Anonymisers leave UIDs blank, or put words in them."""
    return len(instance.sop_instance) <= 64 and bool(uid.RE_VALID_UID.match(instance.sop_instance))


def _decoded(source: Dataset, value: bytes) -> tuple[str, Callable[[str], bytes]]:
    """Text in the source's character set, and how to put it back. Text is only ever cut between letters."""
    if value.isascii() and b"\x1b" not in value:
        return value.decode(), str.encode
    encodings = convert_encodings(text(source, "SpecificCharacterSet").split("\\"))
    return decode_bytes(value, encodings, TEXT_VR_DELIMS), lambda words: encode_string(words, encodings)


def _without_embedded_overlays(source: Dataset) -> Changes:
    """An overlay with no data of its own lay in the pixels' unused bits, which the output clears."""
    overlays = [number for number in map(int, source.keys()) if number >> 24 == 0x60 and not number >> 16 & 1]
    return {number: b"" for number in overlays if number & 0xFFFF0000 | 0x3000 not in overlays}


def _lossy_flags(frame: Frame, source: Dataset) -> Changes:
    """The output's transfer syntax no longer shows the loss."""
    instance, flag = frame.instance, text(source, "LossyImageCompression")
    if not instance.compressed or (flag == "01" and raw(source, "LossyImageCompressionMethod")):
        return {}
    data = frame.data()
    if not (method := lossy_method(instance.syntax, data, declared_lossless=flag == "00")):
        return {}
    ratio = math.prod(instance.shape) * instance.dtype.itemsize / len(data)
    return change(
        LossyImageCompression="01",
        LossyImageCompressionMethod=method,
        LossyImageCompressionRatio=raw(source, "LossyImageCompressionRatio") or f"{ratio:.2f}",
    )


class DerivedHeaders:
    """Makes the headers of one new series."""

    def __init__(self, scan: DicomScan, record: Record, *, keep_private: bool) -> None:
        self._scan, self._record, self._kind = scan, record, record.derivation.kind
        self._encode = Transcoder(keep_private=keep_private, signed=scan.dtype.kind == "i")
        self._series_uid, self._now, self._text = series_uid(record), datetime.now(UTC), record.text()
        self._folder = os.fsencode(scan.sources[0].path.parent.resolve()).hex()
        self._descriptions: dict[bytes, bytes] = {}
        self._common = change(**dict.fromkeys(_SCANNER + _STALE)) | change(
            SeriesInstanceUID=self._series_uid,
            SeriesNumber=series_number(record, scan.series_number or 0, scan.repeat, scan.study_numbers),
            ContentQualification="RESEARCH",
            Manufacturer=_PRODUCT,
            ManufacturerModelName=_PRODUCT,
            DeviceSerialNumber="0",
            SoftwareVersions=__version__,
        )
        if self._kind == "uncertainty":
            self._common |= _UNCERTAINTY_PIXELS

    def __call__(self, index: int, source: FileDataset) -> bytes:
        """Everything before the pixel data, in the new file for the one that holds this slice."""
        frame = self._scan.frames[index]
        instance = frame.instance
        # Anonymisers leave UIDs blank, but within a scan each file starts at a slice of its own.
        sop_instance = new_uid(self._series_uid, instance.sop_instance or str(index))
        changes = self._common | change(
            SOPClassUID=instance.sop_class,
            SOPInstanceUID=sop_instance,
            SeriesDescription=self._series_description(source),
            ContributingEquipmentSequence=self._equipment(source),
        )
        changes |= self._missing_uids(source) | self._times(source) | _lossy_flags(frame, source)
        changes |= _without_embedded_overlays(source) | self._own_mapping(source)
        if has_functional_groups(source):
            changes |= self._enhanced(instance, source)
        else:
            changes |= self._classic(instance, source)
        return file_meta(instance.sop_class, sop_instance) + self._encode(source, changes)

    def _times(self, source: Dataset) -> Changes:
        """In the source's time zone, which holds for every time in the file; with none, in this host's."""
        zone = None
        if offset := re.fullmatch(r"([+-]?)([01]\d):?([0-5]\d)", text(source, "TimezoneOffsetFromUTC")):
            sign, hours, minutes = offset.groups()
            zone = timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
        date, time = self._now.astimezone(zone).strftime("%Y%m%d %H%M%S").split()
        changes = change(
            SeriesDate=date, SeriesTime=time, InstanceCreationDate=date, InstanceCreationTime=time
        )
        if len(self._scan.stacks) == 1:  # viewers sort phases by their content time
            changes |= change(ContentDate=date, ContentTime=time)
        return changes

    def _own_mapping(self, source: Dataset) -> Changes:
        is_stale = self._kind == "uncertainty" and items(source, "RealWorldValueMappingSequence")
        return _UNCERTAINTY_MAPPING if is_stale else {}

    def _series_description(self, source: Dataset) -> bytes:
        old = raw(source, "SeriesDescription")
        if old not in self._descriptions:
            self._descriptions[old] = series_description(self._record, *_decoded(source, old[:256]))
        return self._descriptions[old]

    def _derivation_description(self, source: Dataset, earlier: Dataset) -> bytes:
        """Ours comes first, as it is the mark, and then the source's."""
        old, encode = _decoded(source, raw(earlier, "DerivationDescription"))
        words = (self._text + (old and EARLIER + old))[:_DERIVATION_BYTES]
        while (excess := len(described := encode(words)) - _DERIVATION_BYTES) > 0:
            words = words[: -max(excess // 8, 1)]
        return described

    def _equipment(self, source: Dataset) -> list[bytes]:
        values = {keyword: raw(source, keyword) for keyword in _SCANNER + _INSTITUTION}
        values["Manufacturer"] = values["Manufacturer"] or b"Unknown"
        if not values["DateOfLastCalibration"]:
            del values["TimeOfLastCalibration"]
        purpose = _PROCESSING_EQUIPMENT if self._scan.derived else _ACQUISITION_EQUIPMENT
        known = {keyword: value for keyword, value in values.items() if value}
        earlier = map(self._encode, items(source, "ContributingEquipmentSequence"))
        return [*earlier, item(PurposeOfReferenceCodeSequence=[purpose], **known)]

    def _study_uid(self, source: Dataset) -> str:
        """Series that an anonymiser left with none share a study if they share patient, date and folder."""
        return text(source, "StudyInstanceUID") or new_uid(
            self._folder, text(source, "PatientID"), text(source, "StudyDate")
        )

    def _missing_uids(self, source: Dataset) -> Changes:
        changes = change(StudyInstanceUID=self._study_uid(source))
        if not raw(source, "FrameOfReferenceUID"):
            changes |= change(
                FrameOfReferenceUID=new_uid(
                    self._folder, self._scan.name.as_posix().encode(errors="replace").hex()
                )
            )
        for optional in ("IrradiationEventUID", "AcquisitionUID"):
            if not raw(source, optional):
                changes |= change(**{optional: None})
        return changes

    def _derivation(
        self, instance: Instance, source: Dataset, earlier: Dataset, frame_number: int | None = None
    ) -> Changes:
        reference = item(
            ReferencedSOPClassUID=instance.sop_class,
            ReferencedSOPInstanceUID=instance.sop_instance,
            ReferencedFrameNumber=frame_number,
            SpatialLocationsPreserved="YES",
            PurposeOfReferenceCodeSequence=[_SOURCE_PURPOSE],
        )
        codes = map(self._encode, items(earlier, "DerivationCodeSequence"))
        return change(
            DerivationDescription=self._derivation_description(source, earlier),
            DerivationCodeSequence=[*codes, _DERIVATION_CODES[self._kind]],
            SourceImageSequence=[reference] if _can_be_cited(instance) else [] if frame_number else None,
        )

    def _classic(self, instance: Instance, source: Dataset) -> Changes:
        fourth = [term.strip() for term in text(source, "ImageType").split("\\")[3:4]]
        multi_energy = text(source, "MultienergyCTAcquisition") == "YES"
        image_type = ["DERIVED", "SECONDARY", "AXIAL"]
        image_type += [term for term in fourth if multi_energy or term in _MULTI_ENERGY]
        changes = self._derivation(instance, source, source) | change(ImageType="\\".join(image_type))
        if self._kind == "uncertainty":
            changes |= _UNCERTAINTY_RESCALE | _UNCERTAINTY_WINDOW
        return changes

    def _enhanced(self, instance: Instance, source: Dataset) -> Changes:
        per_frame = items(source, "PerFrameFunctionalGroupsSequence") or [Dataset()]
        shared = items(source, "SharedFunctionalGroupsSequence")

        def derived(groups: Dataset, number: int) -> bytes:
            earlier = (
                found for each in (groups, *shared) for found in items(each, "DerivationImageSequence")
            )
            derivation = self._derivation(instance, source, next(earlier, Dataset()), number)
            return self._groups(groups, [self._encode(Dataset(), derivation)])

        changes = change(
            ImageType=self._frame_type(text(source, "ImageType")),
            DerivationDescription=self._derivation_description(source, source),
            SharedFunctionalGroupsSequence=[self._groups(groups, None) for groups in shared],
            PerFrameFunctionalGroupsSequence=[derived(groups, at + 1) for at, groups in enumerate(per_frame)],
        )
        if _can_be_cited(instance):
            reference = item(
                ReferencedSOPClassUID=instance.sop_class, ReferencedSOPInstanceUID=instance.sop_instance
            )
            source_uid = text(source, "SeriesInstanceUID") or new_uid(self._series_uid)
            series = item(SeriesInstanceUID=source_uid, ReferencedSOPSequence=[reference])
            study = item(StudyInstanceUID=self._study_uid(source), ReferencedSeriesSequence=[series])
            changes |= change(SourceImageEvidenceSequence=[study])
        for keyword in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
            if old := text(source, keyword):
                changes |= change(**{keyword: new_uid(self._series_uid, old)})
        return changes

    def _frame_type(self, old: str) -> str:
        terms = old.split("\\")
        flavour = terms[2] if len(terms) > 2 and terms[2] else "VOLUME"
        return "\\".join(["DERIVED", "PRIMARY", flavour, _PIXEL_CONTRASTS[self._kind], *terms[4:]])

    def _groups(self, groups: Dataset, derivation: list[bytes] | None) -> bytes:
        changes = change(DerivationImageSequence=derivation)
        for old in items(groups, "CTImageFrameTypeSequence"):
            frame_type = change(FrameType=self._frame_type(text(old, "FrameType")))
            changes |= change(CTImageFrameTypeSequence=[self._encode(old, frame_type)])
        if self._kind == "uncertainty":
            changes |= self._own_mapping(groups)
            for old in items(groups, "PixelValueTransformationSequence"):
                changes |= change(PixelValueTransformationSequence=[self._encode(old, _UNCERTAINTY_RESCALE)])
            for old in items(groups, "FrameVOILUTSequence"):
                changes |= change(FrameVOILUTSequence=[self._encode(old, _UNCERTAINTY_WINDOW)])
        return self._encode(groups, changes)
