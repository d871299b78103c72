"""Decode one frame. imagecodecs reports damage as errors, where GDCM can end the process."""

import struct
from collections.abc import Callable

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.utils import get_j2k_parameters

_END_OF_IMAGE = b"\xff\xd9"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)

LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


def _check_codestream(data: bytes, claimed: tuple[int, ...], shape: tuple[int, int]) -> None:
    if claimed != (*shape, 1):
        raise ValueError("its compressed image has not the size that its header gives")
    if _END_OF_IMAGE not in data[-64:] and not data.rstrip(b"\0").endswith(_END_OF_IMAGE):
        raise ValueError("its compressed image is cut short")  # decoders would fill in the rest


def _jpeg_size(data: bytes) -> tuple[int, ...]:
    position = 2
    while data[position + 1] not in _JPEG_FRAME_MARKERS:
        is_fill = data[position + 1] == 0xFF
        position += 1 if is_fill else 2 + int.from_bytes(data[position + 2 : position + 4])
    return struct.unpack_from(">HHB", data, position + 5)


def _jpeg(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    _check_codestream(data, _jpeg_size(data), shape)
    return imagecodecs.jpeg_decode(data)


def _jpeg_ls(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    _check_codestream(data, _jpeg_size(data), shape)
    return imagecodecs.jpegls_decode(data)


def _jpeg_2000(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    right, bottom, left, top, components = struct.unpack_from(
        ">4L16xH", data, data.index(b"\xff\x4f\xff\x51") + 8
    )
    _check_codestream(data, (bottom - top, right - left, components), shape)
    values = imagecodecs.jpeg2k_decode(data)
    if values.dtype.kind != dtype.kind:  # encoders often get the sign wrong, and the header rules
        values = keep_bits(values.astype(dtype), int(get_j2k_parameters(data).get("precision", 16)))
    return values


def _rle(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    count, *offsets = struct.unpack_from("<16L", data)
    if count != dtype.itemsize:
        raise ValueError("its RLE header does not match its bit depth")
    pixels, bounds = shape[0] * shape[1], [*offsets[:count], len(data)]
    values = np.empty((pixels, count), np.uint8)
    for byte in range(count):  # most significant first
        plane = imagecodecs.packbits_decode(data[bounds[byte] : bounds[byte + 1]])
        values[:, count - 1 - byte] = np.frombuffer(plane, np.uint8, pixels)
    return values.view(dtype)


DECODERS: dict[str, Callable[[bytes, tuple[int, int], np.dtype], np.ndarray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, _jpeg),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, _jpeg_ls),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, _jpeg_2000),
    uid.RLELossless: _rle,
}


def keep_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Clear or sign-extend the unused high bits, which may hold anything."""
    unused = 8 * values.dtype.itemsize - bits
    return (values << unused) >> unused if unused > 0 else values
