"""Open a DICOM file, and find each frame's bytes in it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal import isal_zlib
from pydicom import uid
from pydicom.dataset import FileDataset
from pydicom.filereader import read_partial

from monai_psl import __version__
from monai_psl.io.dicom.elements import item, text
from monai_psl.io.problems import check_expansion, damaged
from monai_psl.io.sources import SourceFile
from monai_psl.io.streams import ShortReads

Spans = tuple[tuple[int, int], ...]
"""Offset and length of each piece of one frame."""

IMPLEMENTATION_UID = "2.25.203187461930550412756408139476512098371"

_MAX_ELEMENT_BYTES = 256 << 20
_UNDEFINED_LENGTH = 0xFFFFFFFF
_CODESTREAM_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff")


class _Guarded(ShortReads):
    """pydicom reads to the end only to inflate a deflated file, which it does with no limit."""

    def __init__(self, source: SourceFile, stream: IO[bytes]) -> None:
        super().__init__(stream, min(source.size, _MAX_ELEMENT_BYTES))
        self._source = source

    def read(self, size: int = -1) -> bytes:
        if size >= 0:
            return self._read(size if size <= self._most_bytes else self._most_bytes)
        packed, inflater, unpacked_bytes = self._read(), isal_zlib.decompressobj(-15), 0
        for start in range(0, len(packed), 4096):
            unpacked_bytes += len(inflater.decompress(packed[start : start + 4096]))
            check_expansion(self._source.path, self._source.size, unpacked_bytes)
        return packed


@contextmanager
def open_dicom(source: SourceFile) -> Iterator[tuple[FileDataset, Any]]:
    """The header, and a stream that stands at the pixel data."""
    with source.open() as stream:
        guarded: Any = _Guarded(source, stream)
        dataset = read_partial(guarded, _at_pixels, force=True)
        yield dataset, dataset.buffer  # which is the inflated data set if the file is deflated


def _at_pixels(tag: int, vr: str | None, length: int) -> bool:
    return tag >> 16 == 0x7FE0 and tag & 0xFFFF > 3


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
    source: SourceFile, stream: Any, frames: int, frame_bytes: int, big_endian: bool
) -> tuple[list[Spans], bool]:
    """Where each frame is, and whether they are compressed. Raises if the file is too short for them."""
    path, start = source.path, stream.tell()
    header = stream.read(12)
    end = source.size if isinstance(stream, _Guarded) else stream.seek(0, 2)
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
