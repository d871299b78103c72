"""The UIDs, number and description of a derived series. Each follows from the source and the work alone."""

import re
import uuid
from collections.abc import Callable, Container

from monai_psl.io.derivation import Record

_MARKERS = {"denoised": "[Denoised]", "simulated": "[Simulated dose]", "uncertainty": "[Uncertainty]"}
_MOST_BYTES = 64
_WHOLE_ENDING_LETTERS = 12
SOURCE_NUMBERS = 10_000
_WORK_NUMBERS = 99_999


def new_uid(*entropy: str) -> str:
    """The UID that always follows from `entropy`, or a random one (PS3.5 B.2)."""
    return f"2.25.{(uuid.uuid5(uuid.NAMESPACE_OID, ascii(entropy)) if entropy else uuid.uuid4()).int}"


def series_uid(record: Record) -> str:
    """Only work that names its weights is known to give the same pixels again."""
    work = record.derivation
    return new_uid(record.identity, work.arithmetic) if work.weights_hash else new_uid()


def series_number(record: Record, source_number: int, repeat: int, taken: Container[int | None]) -> int:
    """The source's last four digits, after up to five that stand for the work.

    Args:
        repeat: How many earlier scans of the study end in the same digits.
        taken: The study's own numbers.
    """
    work = record.work_code(repeat) % _WORK_NUMBERS
    while (number := (work + 1) * SOURCE_NUMBERS + source_number % SOURCE_NUMBERS) in taken:
        work += 1
    return number


def series_description(record: Record, source: str, encode: Callable[[str], bytes]) -> bytes:
    """A marker, the source's description, and as much about the work as fits.

    The closing code differs wherever the work or the source's whole description does.
    """
    work = record.derivation
    marker, code = _MARKERS[work.kind], f"#{record.work_code(source) % 16**4:04x}"
    level = work.level.partition(", ")[0] or (f"dose {work.dose:g}" if work.dose is not None else "")
    facts = [re.sub(r"[^ -\[\]-~]", "?", fact) for fact in (work.method, level)]

    def described(words: str, *facts: str) -> bytes:
        known = ", ".join(filter(None, facts))
        return encode(" ".join(filter(None, [marker, words, known and f"({known})", code])))

    for kept in (facts, facts[1:], []):
        if len(whole := described(source, *kept)) <= _MOST_BYTES:
            return whole
    while len(described(source)) > _MOST_BYTES:
        source = _shorter(source)
    return described(source)


def _shorter(description: str) -> str:
    """Numbers and the ending tell series apart most, so long words are cut first, and then the middle."""
    if "  " in description:
        return re.sub(" +", " ", description)
    words = re.finditer(r"[^\W\d_]{4,}", description)
    early = [word for word in words if word.end() <= len(description) - _WHOLE_ENDING_LETTERS]
    if early:
        end = max(early, key=lambda word: len(word[0])).end()
        return description[: end - 1] + description[end:]
    middle = len(description) // 2
    return f"{description[: middle - 1]}*{description[middle + 1 :]}"
