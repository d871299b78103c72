"""What the node needs to know of a received image."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

from monai_psl.io import find_scans
from monai_psl.io.dicom.elements import integer, numbers, raw, text
from monai_psl.io.dicom.files import open_dicom
from monai_psl.io.dicom.instance import frame_macros, sop_identity
from monai_psl.io.problems import reading
from monai_psl.io.sources import DiskFile
from monai_psl.node.rules import Traits

_MAX_TEXT = 256
_QUOTATION = re.compile(r"""(?<!\w)b?(['"])(.*\1|.*)""", re.DOTALL)


def key_of(*parts: object) -> str:
    """A name that is safe as a path and in a log, and that says nothing of a patient."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Header:
    """`series` and `image` are keys, which stay the same whoever sends the image, in whatever syntax."""

    series: str
    image: str
    series_number: int | None
    traits: Traits
    shown_description: str

    @classmethod
    def read(cls, path: Path, sender: str = "") -> "Header":
        """Raises `ScanError` if the file is too damaged to tell its series."""
        with reading(path), open_dicom(DiskFile(path)) as (dataset, _):
            macro, number = frame_macros(dataset)[0], integer(dataset, "SeriesNumber")
            series = key_of(
                raw(dataset, "PatientID"),
                raw(dataset, "StudyInstanceUID"),
                raw(dataset, "SeriesInstanceUID") or (number, raw(dataset, "SeriesDescription")),
            )
            # Where an anonymiser gave all slices one UID, none may replace another unnoticed.
            place = (integer(dataset, "InstanceNumber"), numbers(dataset, "ImagePositionPatient"))
            image = key_of(sop_identity(dataset)[1], place)
            thickness_mm = numbers(macro("PixelMeasuresSequence"), "SliceThickness")
            kernel = text(macro("CTReconstructionSequence"), "ConvolutionKernel")[:_MAX_TEXT]
            name_parts = re.split(r"[\^=\s,]+", _decoded(dataset, "PatientName"))
            identifiers = tuple(filter(None, (_decoded(dataset, "PatientID"), *name_parts)))
            description, body_part = _decoded(dataset, "SeriesDescription"), text(dataset, "BodyPartExamined")
            traits = Traits(sender, description, kernel, body_part[:_MAX_TEXT], *thickness_mm[:1])
        return cls(series, image, number, traits, without_patient(description, identifiers))


def without_patient(description: str, identifiers: Iterable[str]) -> str:
    """Operators do type a patient's name or ID into a description."""
    for identifier in sorted(identifiers, key=len, reverse=True):
        pattern = re.escape(identifier)
        if len(identifier) < 4 and identifier.isascii():  # an initial must not blank every such letter
            pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
        description = re.sub(pattern, "…", description, flags=re.IGNORECASE)
    return _printable(description)


def without_quotations(message: str) -> str:
    """A parser's message may quote any part of a header."""
    return _printable(_QUOTATION.sub("…", message))


def _printable(words: str) -> str:
    return "".join(character if character.isprintable() else " " for character in words)


def _decoded(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword) or ""
    parts = value if isinstance(value, MultiValue) else [value]  # a typed backslash splits a value
    return "\\".join(map(str, parts)).strip()[:_MAX_TEXT]


def reason_to_ignore(path: Path) -> str:
    """Why this image is never denoised, or nothing. A damaged CT image is kept, and fails its series."""
    found = find_scans(path)
    if found.skipped and not found.failed:
        return without_quotations(found.skipped[0].reason)
    if found.scans and not found.scans[0].derived:
        with reading(path), open_dicom(DiskFile(path)) as (dataset, _):
            if text(dataset, "Manufacturer") == "monai-psl":  # an anonymiser has removed our mark
                return "made by monai-psl"
    return ""
