"""File names. Inputs are found by content; names only choose an output's format or hint at damage."""

import re
from pathlib import Path

ARCHIVE_SUFFIX = re.compile(r"(?<=[^./])\.(zip|t[gbx]z2?|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)

_FORMATS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".dcm": "dicom",
    ".ima": "dicom",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
}


def split_suffix(name: str) -> tuple[str, str]:
    """A name's stem and its image suffix as spelt, which may be empty."""
    length = next((len(suffix) for suffix in _FORMATS if name.lower().endswith(suffix)), 0)
    return name[: len(name) - length], name[len(name) - length :]


def format_by_name(path: Path) -> str | None:
    return _FORMATS.get(split_suffix(path.name)[1].lower())


def is_archive_name(path: Path) -> bool:
    return bool(ARCHIVE_SUFFIX.search(path.name))
