"""Tell a file's format from its first bytes."""

import struct
import zlib
from contextlib import suppress

from monai_psl.io.problems import NotEligible, damaged
from monai_psl.io.sources import SourceFile
from monai_psl.io.suffixes import format_by_name, is_archive_name

GZIP_MAGIC = b"\x1f\x8b"
PICTURES = ("png", "tiff")
ARCHIVES = ("zip", "tar", "tar.gz", "tar.bz2", "tar.xz")
START_BYTES = 4096

_MAGIC = {
    b"NRRD000": "nrrd",
    b"ObjectType": "metaimage",
    b"NDims": "metaimage",
    b"\x89PNG": "png",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
    b"II+\0": "tiff",
    b"PK\3\4": "zip",
    b"PK\5\6": "zip",
}
_SLOW_PACKINGS = {b"BZh": "tar.bz2", b"\xfd7zXZ\0": "tar.xz"}
_OTHER_PACKINGS = (GZIP_MAGIC, *_SLOW_PACKINGS, b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")
_ZIPPED_DOCUMENTS = (
    ".xlsx",
    ".docx",
    ".pptx",
    ".ods",
    ".odt",
    ".jar",
    ".whl",
    ".npz",
    ".pt",
    ".pth",
    ".ckpt",
)


class MayBeSlice(NotEligible):
    """No DICOM, but perhaps what is left of a slice."""


def inflate_start(start: bytes) -> bytes:
    """The first bytes of a file's content, whether or not it is gzipped."""
    if not start.startswith(GZIP_MAGIC):
        return start
    with suppress(zlib.error):
        return zlib.decompressobj(31).decompress(start, 544)
    return b""


def nifti_version(start: bytes) -> int | None:
    """Of the single-file NIfTI that begins with these bytes, if any."""
    return 1 if start[344:348] == b"n+1\0" else 2 if start[4:8] == b"n+2\0" else None


def sniff(source: SourceFile) -> str:
    """The format. Raises `NotEligible` for what is no image, and `ScanError` for what should be one."""
    with source.open() as stream:
        start = stream.read(START_BYTES)
    content, path = inflate_start(start), source.path
    if content[257:262] == b"ustar":
        return "tar" if content is start else "tar.gz"
    if _looks_like_dicom(start):
        return "dicom"
    if nifti_version(content):
        return "nifti"
    for magic, kind in _MAGIC.items():
        if start.startswith(magic) and path.suffix.lower() not in _ZIPPED_DOCUMENTS:
            return kind
    for magic, kind in _SLOW_PACKINGS.items():
        if start.startswith(magic) and _is_tar(source, kind):
            return kind
    if path.name.startswith("."):
        raise NotEligible("a hidden system file")
    named = format_by_name(path)
    if named == "metaimage" and b"ElementDataFile" in start:
        return named
    if start.startswith((b"/annex/objects/", b"version https://git-lfs")):
        raise damaged(path, "it only points to content that git-annex or Git LFS has not fetched")
    if named in ("nifti", "nrrd", "metaimage") or is_archive_name(path):
        raise damaged(path, "its content is not what its name says")
    if named == "dicom" or not start:
        raise MayBeSlice("not an image in a known format" if start else "an empty file")
    if start.startswith(_OTHER_PACKINGS):
        raise NotEligible("compressed, but no zip or tar archive; unpack it first if it holds scans")
    if start[344:348] == b"ni1\0" or path.suffix.lower() == ".hdr":
        raise NotEligible("an Analyze or two-file NIfTI header; convert the pair to .nii")
    raise NotEligible("not an image in a known format")


def _looks_like_dicom(start: bytes) -> bool:
    """True for the standard preamble, and for a bare data set that starts as CT images do."""
    if start[128:132] == b"DICM":
        return True
    if len(start) < 8 or start[:2] not in (b"\2\0", b"\x08\0"):
        return False
    element, length = struct.unpack_from("<HL", start, 2)
    return element <= 0x18 and (
        start[4:6] in (b"UL", b"OB", b"CS", b"UI", b"DA") or length in range(2, 128, 2)
    )


def _is_tar(source: SourceFile, packing: str) -> bool:
    from monai_psl.io.archives import unpacked_tar

    with source.open() as stream:
        return unpacked_tar(stream, packing, source.size).read(262)[257:] == b"ustar"
