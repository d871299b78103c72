"""Read and write data elements as bytes.

pydicom parses the files. Its conversion of values costs several times more than the parsing, and
re-encodes text; passing the raw bytes through is faster and leaves every character set untouched.
"""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32
from pydicom.values import convert_SQ

Changes = dict[int, bytes]
"""Encoded elements by tag. Empty bytes drop the element."""

_BINARY = {"US": "H", "SS": "h", "UL": "L", "SL": "l", "FL": "f", "FD": "d"}
_WORD_BYTES = {
    **dict.fromkeys(("US", "SS", "OW", "AT"), 2),
    **dict.fromkeys(("UL", "SL", "FL", "OF", "OL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}


@cache
def tag(keyword: str) -> BaseTag:
    return BaseTag(tag_for_keyword(keyword) or 0)


@cache
def _standard_vr(number: int) -> str:
    try:
        return dictionary_VR(number)
    except KeyError:
        return "LO" if number >> 16 & 1 and 0x10 <= number & 0xFFFF <= 0xFF else "UN"


def raw(dataset: Dataset, keyword: str) -> bytes:
    """A value's bytes without padding; empty if it is absent."""
    found = dataset.get_item(tag(keyword), keep_deferred=True)
    if found is None or not found.value:
        return b""
    if isinstance(found.value, bytes):
        return found.value.strip(b" \0")
    return ("\\".join(map(str, found.value)) if found.VM > 1 else str(found.value)).encode(
        "latin-1", "replace"
    )


def text(dataset: Dataset, keyword: str) -> str:
    """A code string or UID."""
    return raw(dataset, keyword).decode("latin-1")


def shown(value: bytes) -> str:
    """A name of equipment or a method, fit to print."""
    return "".join(filter(str.isprintable, value[:64].decode("latin-1")))


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """A numeric element's values; none if it is absent or does not hold finite numbers."""
    found = dataset.get_item(tag(keyword), keep_deferred=True)
    if found is None or found.value is None:
        return ()
    vr = _vr(found, signed=False)
    values: tuple[float, ...]
    try:
        if isinstance(found, RawDataElement) and vr in _BINARY:
            order = "<" if found.is_little_endian else ">"
            values = tuple(value for (value,) in struct.iter_unpack(order + _BINARY[vr], found.value or b""))
        elif isinstance(found.value, int):
            values = (found.value,)
        else:  # some exporters write a decimal comma
            values = tuple(map(float, raw(dataset, keyword).replace(b",", b".").split(b"\\")))
    except (ValueError, struct.error):
        return ()
    return values if all(map(math.isfinite, values)) else ()


def integer(dataset: Dataset, keyword: str) -> int | None:
    values = numbers(dataset, keyword)
    return int(values[0]) if values else None


def items(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    found = dataset.get_item(tag(keyword), keep_deferred=True)
    return () if found is None else _items(found)


def _items(found: DataElement | RawDataElement) -> Sequence[Dataset]:
    if not isinstance(found, RawDataElement):
        return found.value
    unknown = found.VR == "UN"  # whose content is always implicit VR little endian
    return convert_SQ(found.value or b"", found.is_implicit_VR or unknown, found.is_little_endian or unknown)


def _vr(found: DataElement | RawDataElement, signed: bool) -> str:
    if found.VR not in (None, "UN"):
        return str(found.VR)
    vr = _standard_vr(int(found.tag))
    if len(vr) == 2:
        return vr
    return ("SS" if signed else "US") if vr == "US or SS" else "OW" if "OW" in vr else "UN"


def element_header(number: int, vr: str, length: int) -> bytes:
    if length > 0xFFFE and vr not in EXPLICIT_VR_LENGTH_32:
        vr = "UN"
    layout = "<HH2s2xL" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH"
    return struct.pack(layout, number >> 16, number & 0xFFFF, vr.encode(), length)


def _element(number: int, vr: str, value: bytes) -> bytes:
    if len(value) % 2:
        value += b"\0" if vr in ("UI", "OB", "UN") else b" "
    return element_header(number, vr, len(value)) + value


def _sequence(encoded_items: Iterable[bytes]) -> bytes:
    return b"".join(struct.pack("<HHL", 0xFFFE, 0xE000, len(item)) + item for item in encoded_items)


def change(**values: str | bytes | float | list[bytes] | None) -> Changes:
    """Encode elements by keyword. A list holds encoded items, and None drops the element."""
    changes = {}
    for keyword, value in values.items():
        number = int(tag(keyword))
        vr = _standard_vr(number)[:2]  # of "US or SS", the first
        if isinstance(value, list):
            value = _sequence(value)
        elif isinstance(value, int | float) and vr in _BINARY:
            value = struct.pack("<" + _BINARY[vr], value)
        elif isinstance(value, str | int | float):
            value = str(value).encode("latin-1")
        changes[number] = b"" if value is None else _element(number, vr, value)
    return changes


def join(changes: Mapping[int, bytes]) -> bytes:
    return b"".join(changes[number] for number in sorted(changes))


def item(**values: str | bytes | float | list[bytes] | None) -> bytes:
    """A new sequence item."""
    return join(change(**values))


class Transcoder:
    """Encodes a parsed data set, from any transfer syntax, as Explicit VR Little Endian."""

    def __init__(self, *, keep_private: bool, signed: bool) -> None:
        self._keep_private, self._signed = keep_private, signed

    def __call__(self, dataset: Dataset, changes: Changes | None = None) -> bytes:
        encoded = dict(changes or {})
        for found in dataset.values():
            number = int(found.tag)
            is_private, is_group_length = number >> 16 & 1, number & 0xFFFF == 0
            if number in encoded or is_group_length or number < 0x00080000:
                continue
            if self._keep_private or not is_private:
                encoded[number] = self._encode(number, found)
        return join(encoded)

    def _encode(self, number: int, found: DataElement | RawDataElement) -> bytes:
        vr = _vr(found, self._signed)
        if vr == "SQ":
            return _element(number, vr, _sequence(map(self, _items(found))))
        if not isinstance(found, RawDataElement):
            buffer = DicomBytesIO()
            buffer.is_little_endian, buffer.is_implicit_VR = True, False
            write_data_element(buffer, found)
            return buffer.getvalue()
        value = found.value or b""
        if not found.is_little_endian and vr in _WORD_BYTES:
            value = np.frombuffer(value, f"u{_WORD_BYTES[vr]}").byteswap().tobytes()
        return _element(number, vr, value)
