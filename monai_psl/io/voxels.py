"""A header and then a run of voxels, which is what NIfTI, NRRD and MetaImage all are.

Voxels are streamed in their stored type, so none is ever rescaled.
"""

import io
import math
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from isal import igzip, isal_zlib

from monai_psl.io.calibration import CHUNK_VOXELS, check_calibration, check_no_label_map
from monai_psl.io.derivation import Mark, Record
from monai_psl.io.formats import open_volume
from monai_psl.io.problems import check_expansion, damaged, reading
from monai_psl.io.scan import Scan
from monai_psl.io.sink import Sink
from monai_psl.io.sources import DiskFile, SourceFile
from monai_psl.io.streams import PIECE_BYTES, Inflater
from monai_psl.io.volume import VolumeScan

Packing = Literal["raw", "gzip", "zlib", "bzip2", "text"]

_MAX_DEFLATE_RATIO = 1032
_WINDOW_BITS = {
    "gzip": 31,
    "zlib": 15,
}  # this gzip header has no name or time, so equal voxels give equal files


@dataclass(frozen=True, slots=True)
class Voxels:
    """Where they are: from `start` in the file, and then after `skip` unpacked bytes."""

    source: SourceFile
    packing: Packing
    start: int = 0
    skip: int = 0

    @contextmanager
    def open(self, dtype: np.dtype) -> Iterator[Any]:
        """The unpacked bytes, from `start` on. Only raw ones can be read backwards."""
        with self.source.open() as stream:
            stream.seek(self.start)
            if self.packing == "raw":
                yield stream
            else:
                with self._unpacked(stream, dtype) as unpacked:
                    yield unpacked

    def _unpacked(self, stream: IO[bytes], dtype: np.dtype) -> Any:
        if self.packing == "gzip":
            return igzip.IGzipFile(fileobj=stream, mode="rb")
        if self.packing == "zlib":
            return io.BufferedReader(Inflater(stream))
        if self.packing == "bzip2":
            import bz2

            return bz2.BZ2File(stream)
        return io.BytesIO(np.fromstring(stream.read().replace(b",", b" "), sep=" ").astype(dtype).tobytes())

    def offset(self, voxel_bytes: int) -> int:
        """Of a voxel in the stream that `open` gives."""
        return (self.start if self.packing == "raw" else 0) + self.skip + voxel_bytes


class VoxelScan(VolumeScan):
    """Attributes:
    volume_axis: The file's axis that counts the volumes, if that is not the slowest.
    """

    volume_axis: int | None = None
    _open: tuple[ExitStack, Any] | None = None
    _all: np.ndarray | None = None

    def place(self, voxels: Voxels) -> None:
        """Say where the voxels are. Raises if the file cannot hold them, before anything is allocated."""
        self.voxels, self.compressed = voxels, voxels.packing not in ("raw", "text")
        if voxels.source is not self.sources[0]:
            self.sources = (*self.sources, voxels.source)
        held, needed = voxels.source.size - voxels.start, voxels.skip + self.voxel_bytes
        if voxels.packing == "bzip2":
            check_expansion(self.path, held, needed)
        elif voxels.packing == "text":
            needed = math.prod(self.shape)
        if voxels.packing != "bzip2" and needed > held * (_MAX_DEFLATE_RATIO if self.compressed else 1):
            size = " x ".join(map(str, self.shape[::-1]))
            raise damaged(self.path, f"cut short: it cannot hold the {size} voxels it claims")
        self.lay_out()

    @property
    def voxel_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_whole(self) -> bool:
        """For a file of ours, whose gzip data is one stream that ends with its length."""
        if self.voxels.packing != "gzip":
            return True
        with self.voxels.source.open() as stream:
            stream.seek(-4, io.SEEK_END)
            return int.from_bytes(stream.read(4), "little") == self.voxels.offset(self.voxel_bytes) % 2**32

    def check_values(self, *, scaled: bool) -> None:
        if self.derived != "denoised":
            with closing(self._chunks(rescale=not scaled)) as chunks:
                (check_no_label_map if scaled else check_calibration)(chunks)

    def as_volumes(self, voxels: np.ndarray) -> np.ndarray:
        """A view of all voxels in the file's order as `[volumes, ...]`."""
        shape, place = list(self.size[::-1]), 0 if self.volume_axis is None else 3 - self.volume_axis
        return np.moveaxis(voxels.reshape(*shape[:place], self.volumes, *shape[place:]), place, 0)

    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        if self.voxels.packing != "raw" or self.axes[2] != 2 or self.volume_axis is not None:
            return super().stored(start, stop)
        with reading(self.path), self.voxels.open(self.dtype) as stream:
            stream.seek(self.voxels.offset(start * self.voxel_bytes // self.shape[0]))
            return list(self._read(stream, (max(stop - start, 0), *self.shape[1:])))

    def load(self, volume: int) -> np.ndarray:
        if self.volume_axis is None:
            return self._load(volume, 1).reshape(self.size[::-1])
        if self._all is None:
            self._all = self.as_volumes(self._load(0, self.volumes))
        return self._all[volume]

    def close(self) -> None:
        self._close_stream()
        self._all = None
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_open": None, "_all": None}

    def _load(self, first: int, count: int) -> np.ndarray:
        """The stream stays open between volumes: gzip can only seek by inflating from the start."""
        offset = self.voxels.offset(first * self.voxel_bytes // self.volumes)
        try:
            if self._open is None or self._open[1].tell() > offset:
                self._close_stream()
                stack = ExitStack()
                self._open = (stack, stack.enter_context(self.voxels.open(self.dtype)))
            self._open[1].seek(offset)
            values = self._read(self._open[1], (count * math.prod(self.size),))
            if first + count == self.volumes:
                self._open[1].read(1)  # the checksum is at the end
                self._close_stream()
        finally:
            self.voxels.source.check_unchanged()
        return values

    def _close_stream(self) -> None:
        held, self._open = self._open, None
        if held:
            held[0].__exit__(GeneratorExit, GeneratorExit(), None)  # each read has been checked already

    def _chunks(self, *, rescale: bool) -> Generator[np.ndarray, None, None]:
        count = math.prod(self.shape)
        with self.voxels.open(self.dtype) as stream:
            stream.seek(self.voxels.offset(0))
            for start in range(0, count, CHUNK_VOXELS):
                values = self._read(stream, (min(CHUNK_VOXELS, count - start),))
                yield self.encoding(0).rescale(values) if rescale else values.astype(np.float32)

    def _read(self, stream: Any, shape: Sequence[int]) -> np.ndarray:
        values = np.empty(shape, self.dtype)
        flat = values.reshape(-1).view(np.uint8)
        for start in range(0, flat.size, PIECE_BYTES):  # in pieces, or gzip would hold a second copy
            piece = flat[start : start + PIECE_BYTES]
            if stream.readinto(piece) != piece.size:
                raise damaged(self.path, "cut short: it holds fewer voxels than it claims")
        return values


@contextmanager
def packed_writer(file: IO[bytes], packing: str) -> Iterator[Any]:
    """A function that writes bytes to `file`, raw or compressed."""
    if packing == "raw":
        yield file.write
        return
    packer = isal_zlib.compressobj(1, wbits=_WINDOW_BITS[packing])
    yield lambda data: file.write(packer.compress(data))
    file.write(packer.flush())


class VoxelSink(Sink):
    """Writes the slices in the order of the source's file, if that has the same format."""

    format: str
    dtype: np.dtype

    def __init__(self, scan: Scan, target: Path, data: Path | None = None) -> None:
        self._scan, self.targets, self.sidecars = scan, [target], (data,) if data else ()

    @abstractmethod
    def writer(self, drafts: list[Path], record: Record) -> Any:
        """A context that has written the header, and gives a function that takes the voxels' bytes."""

    def inspect(self, path: Path) -> tuple[Mark | None, bool]:
        scan = open_volume(DiskFile(path), self.format)
        return scan.mark, isinstance(scan, VoxelScan) and scan.is_whole()

    @contextmanager
    def open(self, drafts: list[Path], record: Record) -> Iterator[None]:
        self._gathered: np.ndarray | None = None
        with self.writer(drafts, record) as self._write:
            yield

    def put(self, index: int, values: np.ndarray) -> None:
        scan = self._scan
        same_format = isinstance(scan, VoxelScan) and scan.format == self.format
        if (
            not isinstance(scan, VoxelScan)
            or not same_format
            or (scan.axes[2], scan.volume_axis) == (2, None)
        ):
            self._write(np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data)
            return
        # The slices run across the file's order, so a whole volume, or all, must be gathered first.
        interleaved = scan.volume_axis is not None
        if self._gathered is None:
            self._gathered = np.empty(math.prod(scan.shape if interleaved else scan.size), self.dtype)
        volume, depth = divmod(index, scan.depth)
        view = (
            scan.as_volumes(self._gathered)[volume]
            if interleaved
            else self._gathered.reshape(scan.size[::-1])
        )
        scan.as_slices(view)[depth] = values
        if (index + 1) % (scan.shape[0] if interleaved else scan.depth) == 0:
            flat = self._gathered.view(np.uint8)
            for start in range(0, flat.size, PIECE_BYTES):
                self._write(flat[start : start + PIECE_BYTES].data)
