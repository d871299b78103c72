"""Streams over parts of files, which never hold more than a piece in memory."""

import bisect
import io
import zlib
from threading import Lock
from typing import IO, Any

PIECE_BYTES = 1 << 20

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PACKED_PIECE_BYTES = 1 << 15


class _Seekable(io.RawIOBase):
    _position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._end() if whence == io.SEEK_END else self._position if whence else 0)
        return self._position

    def _end(self) -> int:
        raise io.UnsupportedOperation("the length is not known")


class Window(_Seekable):
    """A run of another stream's bytes. Windows that share a `lock` may be read from several threads."""

    def __init__(self, stream: IO[bytes], start: int, size: int, lock: Any = None) -> None:
        self._stream, self._start, self._size, self._lock = stream, start, size, lock or Lock()

    def _end(self) -> int:
        return self._size

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._stream.seek(self._start + self._position)
            piece = self._stream.read(max(min(len(buffer), self._size - self._position, PIECE_BYTES), 0))
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


class Inflater(_Seekable):
    """Gzip or zlib data from a stream's position on.

    `gzip` can only go back by inflating from the start. This goes back to its last bookmark, which it
    sets every `bookmark_bytes` of output.
    """

    def __init__(self, stream: IO[bytes], bookmark_bytes: int = 1 << 62) -> None:
        self._stream, self._bookmark_bytes = stream, bookmark_bytes
        self._state, self._made, self._packed = zlib.decompressobj(_GZIP_OR_ZLIB), 0, b""
        self._bookmarks = [(0, stream.tell(), self._state.copy())]

    def readinto(self, buffer: Any) -> int:
        nearest = bisect.bisect_right(self._bookmarks, self._position, key=lambda bookmark: bookmark[0]) - 1
        made, packed_offset, state = self._bookmarks[nearest]
        if not made <= self._made <= self._position:
            self._state, self._made, self._packed = state.copy(), made, b""
            self._stream.seek(packed_offset)
        while self._made < self._position:
            if not self._inflate(self._position - self._made):
                return 0
        piece = self._inflate(len(buffer)) if len(buffer) else b""
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _inflate(self, most: int) -> bytes:
        piece = b""
        while not piece:
            self._packed = self._packed or self._stream.read(_PACKED_PIECE_BYTES)
            if self._state.eof:
                if not self._packed.startswith(b"\x1f"):  # parallel compressors join several gzip streams
                    return b""
                self._state = zlib.decompressobj(_GZIP_OR_ZLIB)
            exhausted = not self._packed
            piece = self._state.decompress(self._packed, min(most, PIECE_BYTES))
            self._packed = self._state.unused_data if self._state.eof else self._state.unconsumed_tail
            if exhausted and not piece and not self._state.eof:
                raise EOFError("cut short")
        self._made += len(piece)
        if self._made >= self._bookmarks[-1][0] + self._bookmark_bytes:
            self._bookmarks.append((self._made, self._stream.tell() - len(self._packed), self._state.copy()))
        return piece


class ShortReads:
    """Gives a parser at most `most_bytes` at a time, whatever length a damaged file makes it ask for."""

    def __init__(self, stream: IO[bytes], most_bytes: int) -> None:
        self._read, self._most_bytes = stream.read, most_bytes
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        return self._read(size if 0 <= size <= self._most_bytes else self._most_bytes)
