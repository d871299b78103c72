"""Read scans out of zip and tar archives.

A member's name never becomes a path that is written to, other than its output's, which is made safe.
One scan at a time is copied to a temporary file that has no name, so even a kill leaves nothing behind.
"""

import bz2
import io
import lzma
import os
import posixpath
import stat
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import RLock
from typing import IO, Any

from monai_psl.errors import ScanError
from monai_psl.io.naming import path_parts
from monai_psl.io.problems import check_expansion, damaged, reading
from monai_psl.io.sources import SourceFile
from monai_psl.io.streams import PIECE_BYTES, Inflater, ShortReads, Window

NO_FILE = -1
"""The place of a link that leads to no other member."""

_LEAST_MEMBER_BYTES = 4096  # what it would take on disk, so that empty members count too
_IN_MEMORY_BYTES = 8 << 20
_BOOKMARKS = 128
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class Member(SourceFile):
    """`place` is its index in a zip file, or its offset in a tar file."""

    __slots__ = ("archive", "copy", "inner", "place")

    def __init__(self, archive: "Archive", inner: str, size: int, place: int) -> None:
        super().__init__(archive.file.path / inner, inner, size)
        self.archive, self.inner, self.place = archive, inner, place
        self.copy: TemporaryCopy | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.copy:
            yield self.copy.stream(self)
        else:
            with self.archive.reader() as reader, reader.open(self) as stream:
                yield stream

    def check_unchanged(self) -> None:
        self.archive.file.check_unchanged()

    def beside(self, name: str) -> "Member | None":
        return self.archive.by_name.get(posixpath.normpath(posixpath.join(self.inner, "..", name)))

    def release(self) -> None:
        if self.copy:
            self.copy.release()


class TemporaryCopy:
    """Members that are unpacked together when one is first read, since archives are slow to seek in."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = sorted(members, key=lambda member: member.place)
        self._held: tuple[int, IO[bytes], dict[int, int], Callable[[], object]] | None = None

    def stream(self, member: Member) -> IO[bytes]:
        with _shared.lock:
            if self._held is None or self._held[0] != os.getpid():  # a forked copy would share its position
                self.release()
                self._unpack()
            assert self._held
            _, file, offsets, _ = self._held
        return io.BufferedReader(Window(file, offsets[member.place], member.size, _shared.lock))

    def release(self) -> None:
        if self._held:
            self._held[-1]()
        self._held = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_held": None}

    def _unpack(self) -> None:
        file: Any = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, buffering=0)  # noqa: SIM115
        close, offsets = weakref.finalize(self, file.close), {}
        try:
            for member in self._members:
                offsets[member.place] = file.tell()
                for piece in _pieces(member):
                    while piece:
                        piece = piece[file.write(piece) :]
        except OSError as error:
            close()
            raise ScanError(
                f"cannot unpack in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to another folder"
            ) from error
        self._held = (os.getpid(), file, offsets, close)


def _pieces(member: Member) -> Iterator[bytes]:
    with reading(member.path), member.archive.reader() as reader, reader.open_forward(member) as stream:
        while piece := stream.read(PIECE_BYTES):
            yield piece
        if stream.tell() != member.size:
            raise damaged(member.path, "cut short in its archive")


class _ZipReader:
    def __init__(self, stream: IO[bytes], stack: ExitStack) -> None:
        self._zip = stack.enter_context(zipfile.ZipFile(stream))

    def entries(self, path: Path) -> Iterator[tuple[str, int, int]]:
        for index, entry in enumerate(self._zip.infolist()):
            if entry.flag_bits & 1:
                raise ScanError(f"{path.name} is encrypted with a password; unpack it first")
            if entry.compress_type not in _ZIP_METHODS:
                raise ScanError(
                    f"{path.name} is compressed by a method that is not supported; unpack it first"
                )
            if stat.S_ISLNK(entry.external_attr >> 16):
                yield entry.filename, 0, NO_FILE
            elif not entry.filename.endswith(("/", "\\")):
                yield entry.filename, entry.file_size, index

    def open(self, member: Member) -> IO[bytes]:
        return self._zip.open(self._zip.infolist()[member.place])

    open_forward = open


class _TarReader:
    def __init__(self, stream: IO[bytes], packing: str, packed_bytes: int) -> None:
        self._stream, self._packed_bytes = unpacked_tar(stream, packing, packed_bytes), packed_bytes
        self._compressed = self._stream is not stream
        self._last: tuple[Member, TemporaryCopy] | None = None

    def entries(self, path: Path) -> Iterator[tuple[str, int, int]]:
        files: dict[str, tuple[int, int]] = {}
        links = {}
        guarded: Any = ShortReads(self._stream, PIECE_BYTES)
        with tarfile.TarFile(fileobj=guarded) as tar:
            for count, entry in enumerate(tar, start=1):
                # Before the member is inflated, which is how the next one is reached.
                check_expansion(path, self._packed_bytes, max(tar.offset, count * _LEAST_MEMBER_BYTES))
                name = posixpath.normpath(entry.name)
                if entry.issparse():
                    check_expansion(path, self._packed_bytes, entry.size)
                    raise ScanError(
                        f"{path.name} holds sparse files, which are not supported; unpack it first"
                    )
                if entry.isfile():
                    files[name] = (entry.size, entry.offset_data)
                    yield name, *files[name]
                elif entry.islnk() or entry.issym():
                    home = posixpath.dirname(name) if entry.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(home, entry.linkname))
            self._check_end(path, tar.offset)
        # A link is followed only to another member.
        yield from ((name, *files.get(target, (0, NO_FILE))) for name, target in links.items())

    def _check_end(self, path: Path, offset: int) -> None:
        """`tarfile` takes a cut or a garbled header for the end, and gzip's checksum comes last."""
        self._stream.seek(offset)
        if self._stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise damaged(path, "cut short or garbled")
        while self._compressed and self._stream.read(PIECE_BYTES):
            check_expansion(path, self._packed_bytes, self._stream.tell())

    def open(self, member: Member) -> IO[bytes]:
        if not self._compressed:
            return self.open_forward(member)
        if self._last is None or self._last[0] is not member:
            self._last = (member, TemporaryCopy([member]))
        return self._last[1].stream(member)

    def open_forward(self, member: Member) -> IO[bytes]:
        return io.BufferedReader(Window(self._stream, member.place, member.size))


def unpacked_tar(stream: IO[bytes], packing: str, packed_bytes: int) -> IO[bytes]:
    if packing == "tar.gz":
        return io.BufferedReader(Inflater(stream, max(PIECE_BYTES, packed_bytes // _BOOKMARKS)))
    unpackers: dict[str, Any] = {"tar.bz2": bz2.BZ2File, "tar.xz": lzma.LZMAFile}
    return unpackers[packing](stream) if packing in unpackers else stream


class _Shared:
    """One archive is open at a time: a cohort may have thousands, and each is costly to open again."""

    def __init__(self) -> None:
        self.lock = RLock()
        self.archive: Callable[[], Archive | None] = lambda: None
        self.reader: Any = None
        self.close: Callable[[], object] = lambda: None


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


class Archive:
    """`packing` is "zip", "tar", "tar.gz", "tar.bz2" or "tar.xz"."""

    def __init__(self, file: SourceFile, packing: str) -> None:
        self.file, self.packing = file, packing
        self.by_name: dict[str, Member] = {}

    def members(self) -> Iterator[Member]:
        """Its files, in its own order. Raises `ScanError` if it is damaged or expands too far."""
        path, unpacked_bytes = self.file.path, 0
        with reading(path), self.reader() as reader:
            for name, size, place in reader.entries(path):
                unpacked_bytes += max(size, _LEAST_MEMBER_BYTES)
                check_expansion(path, self.file.size, unpacked_bytes)
                member = Member(self, "/".join(path_parts(name.replace("\\", "/"))) or "_", size, place)
                self.by_name[member.inner] = member
                yield member

    @contextmanager
    def reader(self) -> Iterator[Any]:
        with _shared.lock:
            try:
                if _shared.archive() is not self:
                    self._open()
                yield _shared.reader
            except Exception:
                self.file.check_unchanged()
                raise
            self.file.check_unchanged()

    def _open(self) -> None:
        close_archive()
        with ExitStack() as stack:
            stream = stack.enter_context(self.file.path.open("rb", _LEAST_MEMBER_BYTES))
            if self.packing == "zip":
                _shared.reader = _ZipReader(stream, stack)
            else:
                _shared.reader = _TarReader(stream, self.packing, self.file.size)
            _shared.archive, _shared.close = weakref.ref(self), weakref.finalize(self, stack.pop_all().close)


def close_archive() -> None:
    """Close the one that is open. Reading opens it again."""
    with _shared.lock:
        _shared.close()
        _shared.archive, _shared.reader = lambda: None, None


def unpack_together(sources: Sequence[SourceFile]) -> None:
    """From now on, read these files of one scan from a temporary copy, if they are in an archive."""
    members = [source for source in sources if isinstance(source, Member)]
    copy = TemporaryCopy(members)
    for member in members:
        member.copy = copy
