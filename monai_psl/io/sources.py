"""An input file. Each read is of the file as it was found, or fails."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from monai_psl.errors import ScanError
from monai_psl.io.problems import reading
from monai_psl.io.streams import PIECE_BYTES

_BUFFER_BYTES = 4096  # cluster file systems suggest megabytes, which would fetch pixels with each header


class SourceFile(ABC):
    """A file on disk or in an archive.

    Attributes:
        path: Where it is, for messages. In an archive, that is the archive's path and then its own.
        name: Its output's path under the output folder.
    """

    __slots__ = ("name", "path", "size")

    def __init__(self, path: Path, name: str, size: int) -> None:
        self.path, self.name, self.size = path, name, size

    @abstractmethod
    def open(self) -> AbstractContextManager[IO[bytes]]:
        """A seekable stream. Leaving it raises `ScanError` if the file has changed since it was found."""

    @abstractmethod
    def check_unchanged(self) -> None: ...

    @abstractmethod
    def beside(self, name: str) -> "SourceFile | None":
        """The file that a header names."""

    def release(self) -> None:  # noqa: B027
        """Drop any temporary copy of its scan."""

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        with reading(self.path), self.open() as stream:
            while piece := stream.read(min(self.size, PIECE_BYTES)):
                digest.update(piece)
        return digest.digest()


def _stamp(state: os.stat_result) -> int:
    """The change time catches tools that put the modification time back."""
    return hash((state.st_size, state.st_mtime_ns, state.st_ctime_ns))


class DiskFile(SourceFile):
    __slots__ = ("_stamp",)

    def __init__(self, path: Path, name: str = "", state: os.stat_result | None = None) -> None:
        state = state or path.stat()
        super().__init__(path, name, state.st_size)
        self._stamp = _stamp(state)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb", _BUFFER_BYTES) as stream:
                yield stream
        except Exception:
            self.check_unchanged()  # which would be the true cause
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        try:
            same = _stamp(self.path.stat()) == self._stamp
        except FileNotFoundError as error:
            raise ScanError(f"{self.path.name} was moved or removed during this run") from error
        if not same:
            raise ScanError(f"{self.path.name} changed during this run; run again when it is at rest")

    def beside(self, name: str) -> "DiskFile | None":
        path = self.path.parent / name
        return DiskFile(path, self.name) if path.is_file() else None
