"""Open a DICOM file, and find each frame's bytes in it."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydicom import uid
from pydicom.dataset import FileDataset
from pydicom.filereader import read_partial

from monai_psl import __version__
from monai_psl.io.dicom.elements import item, text
from monai_psl.io.scan import damaged

Spans = tuple[tuple[int, int], ...]
"""Offset and length of each piece of one frame."""

IMPLEMENTATION_UID = "2.25.203187461930550412756408139476512098371"

_UNDEFINED_LENGTH = 0xFFFFFFFF
_CODESTREAM_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff")


def looks_like_dicom(start: bytes) -> bool:
    """True for the standard preamble, and for a bare data set that starts as CT images do."""
    if start[128:132] == b"DICM":
        return True
    if len(start) < 8 or start[:2] not in (b"\2\0", b"\x08\0"):
        return False
    element, length = struct.unpack_from("<HL", start, 2)
    return element <= 0x18 and (
        start[4:6] in (b"UL", b"OB", b"CS", b"UI", b"DA") or length in range(2, 128, 2)
    )


@contextmanager
def open_dicom(path: Path) -> Iterator[tuple[FileDataset, Any]]:
    """The header, and a stream that stands at the pixel data."""
    # A mapped file never allocates more than it holds, whatever a damaged length says.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        source: Any = mapped
        dataset = read_partial(
            source, lambda tag, vr, length: int(tag) >> 16 == 0x7FE0 and tag.element > 3, force=True
        )
        yield dataset, dataset.buffer  # which is the inflated data set if the file is deflated


def transfer_syntax(dataset: FileDataset) -> str:
    by_encoding = uid.ImplicitVRLittleEndian if dataset.original_encoding[0] else uid.ExplicitVRLittleEndian
    return text(dataset.file_meta, "TransferSyntaxUID") or by_encoding


def at_end(stream: Any) -> bool:
    """Whether too little is left for even the header of the pixel data."""
    position = stream.tell()
    rest = stream.read(10)
    stream.seek(position)
    return len(rest) < 10


def locate_frames(
    path: Path, stream: Any, frames: int, frame_bytes: int, big_endian: bool
) -> tuple[list[Spans], bool]:
    """Where each frame is, and whether they are compressed. Raises if the file is too short for them."""
    start = stream.tell()
    header = stream.read(12)
    stream.seek(0, 2)
    end = stream.tell()
    explicit = header[4:6] in (b"OB", b"OW", b"UN")
    (length,) = struct.unpack_from(">L" if big_endian else "<L", header, 8 if explicit else 4)
    start += 12 if explicit else 8
    if length == _UNDEFINED_LENGTH:
        return _locate_fragments(path, stream, start, end, frames), True
    held, needed = min(length, end - start), frames * frame_bytes
    if held < needed:
        raise damaged(path, f"cut short: it has {held} of {needed} bytes of pixel data")
    if length >= needed + max(frame_bytes // 64, 16) and length <= end - start:
        raise damaged(path, f"it has {length} bytes of pixel data where its header describes {needed}")
    return [((start + frame * frame_bytes, frame_bytes),) for frame in range(frames)], False


def _locate_fragments(path: Path, stream: Any, position: int, end: int, frames: int) -> list[Spans]:
    fragments = []
    while position + 8 <= end:
        stream.seek(position)
        header = stream.read(11)
        group, element, length = struct.unpack_from("<HHL", header)
        if (group, element) != (0xFFFE, 0xE000):
            break
        fragments.append(((position + 8, length), header[8:] in _CODESTREAM_STARTS))
        position += 8 + length
    if position > end:
        raise damaged(path, "cut short in its compressed pixel data")
    fragments = fragments[1:]  # the first item is the offset table, which is often empty or wrong
    found: list[Spans] = []
    for span, starts_codestream in fragments:
        if not found or len(fragments) == frames or (starts_codestream and frames > 1):
            found.append(())
        found[-1] += (span,)
    if len(found) != frames:
        raise damaged(path, f"cut short: it has {len(found)} of {frames} frames")
    return found


def file_meta(sop_class: str, sop_instance: str) -> bytes:
    """All that precedes the data set in an Explicit VR Little Endian file."""
    meta = item(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class,
        MediaStorageSOPInstanceUID=sop_instance,
        TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=f"PSL_{__version__}"[:16],
    )
    return bytes(128) + b"DICM" + item(FileMetaInformationGroupLength=len(meta)) + meta
