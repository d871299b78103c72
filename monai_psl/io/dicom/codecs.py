"""Decode one frame. imagecodecs reports damage as errors, where GDCM can end the process."""

import struct
from collections.abc import Callable

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.utils import get_j2k_parameters

_END_OF_IMAGE = b"\xff\xd9"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_START_OF_SCAN = 0xDA
_CODING_STYLE = 0x52
_REVERSIBLE_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000MCLossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)


def _check_codestream(data: bytes, claimed: tuple[int, ...], shape: tuple[int, int]) -> None:
    if claimed != (*shape, 1):
        raise ValueError("its compressed image has not the size that its header gives")
    if _END_OF_IMAGE not in data[-64:] and not data.rstrip(b"\0").endswith(_END_OF_IMAGE):
        raise ValueError("its compressed image is cut short")  # decoders would fill in the rest


def _find_marker(data: bytes, markers: tuple[int, ...], position: int = 2) -> int:
    while data[position + 1] not in markers:
        is_fill = data[position + 1] == 0xFF
        position += 1 if is_fill else 2 + int.from_bytes(data[position + 2 : position + 4])
    return position


def _jpeg_size(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(">HHB", data, _find_marker(data, _JPEG_FRAME_MARKERS) + 5)


def lossy_method(syntax: str, data: bytes, *, declared_lossless: bool) -> str | None:
    """The LossyImageCompressionMethod of a frame that has, or may have, lost something."""
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        return "ISO_10918_1"
    if syntax in uid.JPEGLSTransferSyntaxes:
        near = data[_find_marker(data, (_START_OF_SCAN,)) + 7]
        return "ISO_14495_1" if near else None
    if syntax in uid.JPEG2000TransferSyntaxes:
        is_reversible = data[_find_marker(data, (_CODING_STYLE,), data.index(_JPEG_2000_START) + 2) + 13]
        # A reversible stream that was cut to a bit rate cannot be told from a whole one.
        if not is_reversible or not (declared_lossless or syntax in _REVERSIBLE_JPEG_2000):
            return "ISO_15444_15" if syntax.startswith("1.2.840.10008.1.2.4.20") else "ISO_15444_1"
    return None


def _jpeg(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    _check_codestream(data, _jpeg_size(data), shape)
    return imagecodecs.jpeg_decode(data)


def _jpeg_ls(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    _check_codestream(data, _jpeg_size(data), shape)
    return imagecodecs.jpegls_decode(data)


def _jpeg_2000(data: bytes, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    right, bottom, left, top, components = struct.unpack_from(
        ">4L16xH", data, data.index(_JPEG_2000_START) + 8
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
