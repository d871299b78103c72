"""Which DICOM images are CT slices in HU."""

import re

from pydicom import uid
from pydicom.dataset import Dataset

from monai_psl.io.dicom.elements import integer, text
from monai_psl.io.problems import NotEligible

MULTI_FRAME_CLASSES = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
CT_CLASSES = (uid.CTImageStorage, *MULTI_FRAME_CLASSES)

_CONE_BEAM_CLASSES = (uid.XRay3DAngiographicImageStorage, uid.XRay3DCraniofacialImageStorage)
_LOCALIZERS = {"LOCALIZER", "SCOUT", "TOPOGRAM", "SURVIEW", "SCANOGRAM"}
_CAPTURES = {"SCREEN SAVE", "SCREEN_SAVE", "CT_SOM5 PROT", "DOSE_INFO", "DOSE REPORT"}
_MAP = re.compile(
    r"MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)|EFF_ATOMIC_NUM|ELECTRON_DENSITY|Z.?EFF.*|IODINE(?!.?REMOVED).*"
    r"|R?CB[FV]|MTT|TTP|TMAX"
)
_SAYS_HU = re.compile(r"^H\W?U(?![A-Z])|HOUN|HOUS|HNSF|^CT\W?(NUMBER|VALUE)", re.IGNORECASE)
_SAYS_NOTHING = ("", "US", "UNSPECIFIED", "UNKNOWN", "NONE", "NORMALIZED")


def says_hu(rescale_type: str) -> bool:
    return bool(_SAYS_HU.search(rescale_type))


def check_class(dataset: Dataset, sop_class: str) -> None:
    """Raise `NotEligible` unless this is a CT image, whole or damaged."""
    modality = text(dataset, "Modality").upper()
    name = uid.UID(sop_class).name.removesuffix(" Storage")
    if sop_class == uid.MediaStorageDirectoryStorage:
        raise NotEligible("a DICOMDIR index")
    if sop_class in CT_CLASSES and modality in ("CT", "", "OT"):
        return
    if name != sop_class and "Image" not in name:
        raise NotEligible(f"not an image ({name})")
    is_volume = modality == "CT" and (integer(dataset, "NumberOfFrames") or 1) > 1
    if sop_class in _CONE_BEAM_CLASSES or (is_volume and sop_class):
        known = name if name != sop_class else "a private class"
        raise NotEligible(f"not supported ({known}); export it as CT Image, or convert it to NIfTI")
    if modality != "CT":
        raise NotEligible(f"not CT (modality {modality if modality.isalnum() else 'not given'})")
    if sop_class:
        raise NotEligible("a screen capture or other picture, not a CT slice")


def check_pixels(dataset: Dataset) -> None:
    in_colour = text(dataset, "PhotometricInterpretation").startswith(("RGB", "YBR", "PALETTE"))
    if in_colour or integer(dataset, "SamplesPerPixel") == 3:
        raise NotEligible("a colour picture, not a CT slice")


def check_content(image_type: str, rescale_type: str) -> None:
    terms = {term.strip() for term in image_type.upper().split("\\")}
    if terms & _LOCALIZERS:
        raise NotEligible("a localizer")
    if terms & _CAPTURES:
        raise NotEligible("a screen capture or other picture, not a CT slice")
    maps = set(filter(_MAP.fullmatch, terms))
    if {"DERIVED", "PERFUSION"} <= terms and not says_hu(rescale_type):
        maps = maps or {"PERFUSION"}
    if maps:
        raise NotEligible(f"a material or perfusion map ({min(maps)}), not HU")
    if not says_hu(rescale_type) and rescale_type.upper() not in _SAYS_NOTHING:
        raise NotEligible(f"a map whose values are {rescale_type[:16]!r}, not HU")
