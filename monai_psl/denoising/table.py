"""The rows of a run as a CSV file, which shards share and reruns keep whole."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from monai_psl.denoising.summary import ScanResult
from monai_psl.errors import UsageError
from monai_psl.io import staged

COLUMNS = tuple(field.name for field in fields(ScanResult) if field.name != "label")

_NUMBERS = {field.name for field in fields(ScanResult) if str(field.type).startswith(("int", "float"))}
_PATHS = ("input", "output")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BETWEEN_WARNINGS = " | "

Cells = dict[str, str]


class Table:
    """A table's file, and what an earlier run recorded there.

    Raises:
        UsageError: if the file is something else, unless `overwrite`.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path = path
        if path.is_dir() or path.suffix.lower() != ".csv":
            raise UsageError(f"The table must be a file whose name ends in .csv, not {path}.")
        earlier = self._read()
        if earlier is None and not overwrite:
            raise UsageError(
                f"{path} exists, and is no table of monai-psl. Name another, or give --overwrite."
            )
        self._earlier = {
            cells["fingerprint"]: cells for cells in earlier or () if cells["status"] != "failed"
        }

    def recall(self, row: ScanResult) -> ScanResult | None:
        """The row of a scan that is already written, with the figures from when it was."""
        with suppress(KeyError, ValueError):
            cells = self._earlier[row.fingerprint]
            figures: dict[str, Any] = {
                name: float(cells[name]) if cells[name] else None
                for name in ("noise_before_hu", "noise_after_hu")
            }
            warnings = tuple(filter(None, cells["warnings"].split(_BETWEEN_WARNINGS)))
            return replace(
                row, **figures, warnings=warnings, message=cells["message"], arithmetic=cells["arithmetic"]
            )
        return None

    def write(self, rows: Sequence[ScanResult], shard: str = "", *, finished: bool = True) -> None:
        """Replace the file. The rows of the other shards of the same split stay.

        Args:
            shard: this one, as "I/N".
            finished: if not, the earlier rows of scans that were not reached stay too.
        """
        mine, (_, _, count) = [_cells(row) for row in rows], shard.partition("/")
        reached = {(cells["input"], cells["series"]) for cells in mine}

        def stays(cells: Cells) -> bool:
            if count and cells["shard"] != shard and cells["shard"].endswith(f"/{count}"):
                return True
            # The figures from another split wait for the shard that now has their scan.
            awaited = bool(shard and cells["shard"] != shard and cells["fingerprint"])
            return (awaited or not finished) and (cells["input"], cells["series"]) not in reached

        def merge() -> Sequence[Path]:
            draft.write_bytes(_as_csv([*filter(stays, self._read() or ()), *mine]))
            return ()

        # `staged` calls it while no other shard can replace the file.
        with staged([self.path], outdated=merge) as (draft,):
            pass

    def _read(self) -> list[Cells] | None:
        """None if the file is not one that `write` made."""
        if not self.path.exists() or self.path.stat().st_size == 0:
            return []
        with suppress(UnicodeError, csv.Error), self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            if tuple(reader.fieldnames or ()) == COLUMNS:
                return list(reader)
        return None


def as_metadata(row: ScanResult) -> dict[str, Any]:
    """A row in the types that a `DataLoader` can collate: unknown numbers are NaN, and the rest is text."""
    values = _values(row)
    return values | {name: math.nan if values[name] is None else float(values[name]) for name in _NUMBERS}


def _values(row: ScanResult) -> dict[str, Any]:
    return {name: getattr(row, name) for name in COLUMNS} | {"warnings": _BETWEEN_WARNINGS.join(row.warnings)}


def _cells(row: ScanResult) -> Cells:
    return {name: "" if value is None else _cell(name, str(value)) for name, value in _values(row).items()}


def _cell(column: str, text: str) -> str:
    """Text that a spreadsheet takes for neither a formula nor, in a path, a number or a date."""
    text = text.encode(errors="backslashreplace").decode()  # a file's name need not be valid text
    if column in _PATHS:
        is_safe = not text or Path(text).is_absolute() or text[0].isalpha() or text.startswith("..")
        return text if is_safe else f"./{text}"  # which is still the path
    return f"'{text}" if column not in _NUMBERS and text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def _as_csv(rows: Iterable[Cells]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), COLUMNS, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(sorted(rows, key=lambda cells: (cells["input"], cells["output"])))
    # Excel reads a file as UTF-8 only if it has the byte order mark.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
