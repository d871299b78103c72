"""The header of a derived instance: its source's, with what PS3.3 says must change."""

import os
from datetime import datetime

from pydicom import uid
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.dataset import Dataset, FileDataset
from pydicom.valuerep import TEXT_VR_DELIMS

from monai_psl import __version__
from monai_psl.io.derivation import Kind
from monai_psl.io.dicom.codecs import LOSSY
from monai_psl.io.dicom.elements import Changes, Transcoder, change, item, items, raw, tag, text
from monai_psl.io.dicom.files import file_meta
from monai_psl.io.dicom.instance import Instance
from monai_psl.io.dicom.scan import DicomScan

UNCERTAINTY_SLOPE = 0.02

_PRODUCT = "monai-psl"
_MARKERS = {"denoised": "[Denoised]", "simulated": "[Simulated dose]", "uncertainty": "[Uncertainty]"}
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
    *("SourceImageSequence", "SourceImageEvidenceSequence"),
)
_UNCERTAINTY_RESCALE = change(RescaleSlope=str(UNCERTAINTY_SLOPE), RescaleIntercept="0", RescaleType="HU")
_UNCERTAINTY_WINDOW = change(
    WindowCenter="25", WindowWidth="50", WindowCenterWidthExplanation=None, VOILUTSequence=None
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


def new_uid(*entropy: str) -> str:
    """A random UID, or the one that always follows from `entropy`."""
    return uid.generate_uid("2.25.", list(entropy))[:43] if entropy else uid.generate_uid(None)


def _can_be_cited(instance: Instance) -> bool:
    """Anonymisers leave UIDs blank, or put words in them."""
    return len(instance.sop_instance) <= 64 and bool(uid.RE_VALID_UID.match(instance.sop_instance))


class DerivedHeaders:
    """Makes the headers of one new series."""

    def __init__(self, scan: DicomScan, kind: Kind, description: str, *, keep_private: bool) -> None:
        self._scan, self._kind, self._description = scan, kind, description[:1024]
        self._encode = Transcoder(keep_private=keep_private, signed=scan.dtype.kind == "i")
        self._series_uid = new_uid()
        self._folder = os.fsencode(scan.files[0].parent.resolve()).hex()
        now = datetime.now()
        date, time = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
        self._common = change(**dict.fromkeys(_SCANNER + _STALE)) | change(
            SeriesInstanceUID=self._series_uid,
            SeriesNumber=scan.new_series_numbers[kind],
            SeriesDate=date,
            SeriesTime=time,
            InstanceCreationDate=date,
            InstanceCreationTime=time,
            ContentQualification="RESEARCH",
            Manufacturer=_PRODUCT,
            ManufacturerModelName=_PRODUCT,
            DeviceSerialNumber="0",
            SoftwareVersions=__version__,
        )
        if len(scan.stacks) == 1:  # viewers sort phases by their content time
            self._common |= change(ContentDate=date, ContentTime=time)
        if kind == "uncertainty":
            self._common |= _UNCERTAINTY_PIXELS

    def __call__(self, instance: Instance, source: FileDataset) -> bytes:
        """Everything in the new file before its pixel data."""
        sop_instance = new_uid()
        changes = self._common | change(
            SOPClassUID=instance.sop_class,
            SOPInstanceUID=sop_instance,
            SeriesDescription=self._series_description(source),
            ContributingEquipmentSequence=self._equipment(source),
        )
        changes |= self._missing_uids(source)
        if instance.syntax in LOSSY:
            changes |= change(LossyImageCompression="01")
        if (
            tag("SharedFunctionalGroupsSequence") in source
            or tag("PerFrameFunctionalGroupsSequence") in source
        ):
            changes |= self._enhanced(instance, source)
        else:
            changes |= self._classic(instance, source)
        return file_meta(instance.sop_class, sop_instance) + self._encode(source, changes)

    def _series_description(self, source: Dataset) -> bytes:
        marker, old = _MARKERS[self._kind], raw(source, "SeriesDescription")
        described = f"{marker} ".encode() + old
        if len(described) <= 64:
            return described.rstrip()
        # Cut between characters, whatever the character set.
        encodings = convert_encodings(text(source, "SpecificCharacterSet").split("\\"))
        words = f"{marker} {decode_bytes(old, encodings, TEXT_VR_DELIMS)}"[:64]
        while len(described := encode_string(words, encodings)) > 64:
            words = words[:-1]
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

    def _derivation(self, instance: Instance, earlier: Dataset, frame_number: int | None = None) -> Changes:
        reference = item(
            ReferencedSOPClassUID=instance.sop_class,
            ReferencedSOPInstanceUID=instance.sop_instance,
            ReferencedFrameNumber=frame_number,
            SpatialLocationsPreserved="YES",
            PurposeOfReferenceCodeSequence=[_SOURCE_PURPOSE],
        )
        codes = map(self._encode, items(earlier, "DerivationCodeSequence"))
        return change(
            DerivationDescription=self._description,
            DerivationCodeSequence=[*codes, _DERIVATION_CODES[self._kind]],
            SourceImageSequence=[reference] if _can_be_cited(instance) else [] if frame_number else None,
        )

    def _classic(self, instance: Instance, source: Dataset) -> Changes:
        fourth = [term.strip() for term in text(source, "ImageType").split("\\")[3:4]]
        multi_energy = text(source, "MultienergyCTAcquisition") == "YES"
        image_type = ["DERIVED", "SECONDARY", "AXIAL"]
        image_type += [term for term in fourth if multi_energy or term in _MULTI_ENERGY]
        changes = self._derivation(instance, source) | change(ImageType="\\".join(image_type))
        if self._kind == "uncertainty":
            changes |= _UNCERTAINTY_RESCALE | _UNCERTAINTY_WINDOW
        return changes

    def _enhanced(self, instance: Instance, source: Dataset) -> Changes:
        per_frame = items(source, "PerFrameFunctionalGroupsSequence") or [Dataset()]
        changes = change(
            ImageType=self._frame_type(text(source, "ImageType")),
            DerivationDescription=self._description,
            SharedFunctionalGroupsSequence=[
                self._groups(groups, None) for groups in items(source, "SharedFunctionalGroupsSequence")
            ],
            PerFrameFunctionalGroupsSequence=[
                self._groups(groups, [self._encode(Dataset(), self._derivation(instance, Dataset(), number))])
                for number, groups in enumerate(per_frame, start=1)
            ],
        )
        if _can_be_cited(instance):
            reference = item(
                ReferencedSOPClassUID=instance.sop_class, ReferencedSOPInstanceUID=instance.sop_instance
            )
            series_uid = text(source, "SeriesInstanceUID") or new_uid(self._series_uid)
            series = item(SeriesInstanceUID=series_uid, ReferencedSOPSequence=[reference])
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
            changes |= change(RealWorldValueMappingSequence=None)
            for old in items(groups, "PixelValueTransformationSequence"):
                changes |= change(PixelValueTransformationSequence=[self._encode(old, _UNCERTAINTY_RESCALE)])
            for old in items(groups, "FrameVOILUTSequence"):
                changes |= change(FrameVOILUTSequence=[self._encode(old, _UNCERTAINTY_WINDOW)])
        return self._encode(groups, changes)
