"""A cohort's list: one path a line, a table with an `image` column, or a Decathlon JSON."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_psl.errors import UsageError
from monai_psl.io.problems import Skip

MAX_LIST_BYTES = 64 << 20

_DELIMITERS = "\t;,|"
_CODE_PAGE = bytes(range(256)).decode("cp1252", "replace")
_TITLE_ROWS = 50
_LABEL_KEY = re.compile(r"label|mask|seg", re.IGNORECASE)
_SECTIONS = ("training", "validation", "test", "testing")
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


@dataclass
class Listed:
    """The paths that a list names. `blanks` are its rows that name no image."""

    path: Path
    images: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)
    blanks: list[Skip] = field(default_factory=list)

    def locate(self, entry: str) -> Path:
        """The entry as written; if that does not exist, as meant."""
        paths = (self.path.parent / os.path.expanduser(spelling) for spelling in _spellings(entry))  # noqa: PTH111
        return next(filter(os.path.lexists, paths), self.path.parent / _bare(entry))

    def has(self, entry: str) -> bool:
        return bool(_bare(entry)) and os.path.lexists(self.locate(entry))

    def add(self, entry: Any, where: str) -> None:
        if isinstance(entry, str) and _bare(entry):  # a blank would stand for the list's whole folder
            self.images.append(self.locate(entry))
        else:
            self.blanks.append(Skip(Path(f"{self.path}, {where}"), "a row of the list that names no image"))


def _bare(entry: str) -> str:
    return entry.strip().strip("\"'").strip()


def _spellings(entry: str) -> Iterator[str]:
    """A path as it is typed, pasted, or saved by Windows, macOS or Excel's own code page."""
    yield entry
    yield entry.strip()
    forward = _bare(entry).replace("\\", "/")
    in_code_page = re.sub("[\udc80-\udcff]", lambda byte: _CODE_PAGE[ord(byte[0]) - 0xDC00], forward)
    yield from (unicodedata.normalize(form, in_code_page) for form in ("NFC", "NFD"))


def read_list(path: Path) -> Listed:
    """Raises `UsageError` unless the file is a list with at least one image."""
    listed, text = Listed(path), _text(path)
    if path.suffix.lower() == ".json" or re.match(r'\s*(\{\s*"|\[\s*["{])', text):
        _read_json(listed, text)
    else:
        try:
            _read_lines(listed, text)
        except csv.Error as error:
            raise UsageError(f"The list {path} is no valid table: {error}.") from error
    if not listed.images:
        raise UsageError(f"The list {path} names no image.")
    return listed


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The list {path} cannot be read: {error.strerror}.") from error
    if data.startswith(_WORKBOOKS):
        raise UsageError(f"The list {path} is a workbook or an archive. Save the sheet as CSV.")
    if len(data) > MAX_LIST_BYTES:
        raise UsageError(f"The list {path} is larger than {MAX_LIST_BYTES >> 20} MiB. Split it.")
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"The list {path} is not text. Save it as UTF-8, with one path a line.")
    return re.sub(r"\r+\n?", "\n", text.replace("\ufeff", ""))


def _read_json(listed: Listed, text: str) -> None:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The list {listed.path} is no valid JSON: {error}.") from error
    sections = content if isinstance(content, dict) else {"test": content}
    for section, cases in sections.items():
        if not isinstance(cases, list):
            continue
        cases = [_by_key(case) if isinstance(case, dict) else case for case in cases]
        if section.lower() not in _SECTIONS and not any(isinstance(c, dict) and "image" in c for c in cases):
            continue
        for number, case in enumerate(cases, start=1):
            values = case if isinstance(case, dict) else {"image": case}
            for image in _each(values.get("image")):  # several are the channels of one case
                listed.add(image, f"{section} entry {number}")
            labels = (label for key in values if _LABEL_KEY.search(key) for label in _each(values[key]))
            listed.labels += [listed.locate(label) for label in labels if isinstance(label, str) and label]


def _by_key(case: dict[str, Any]) -> dict[str, Any]:
    return {_heading(key): value for key, value in case.items()}


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]


def _heading(cell: str) -> str:
    return _bare(cell).lstrip("# ").casefold()


def _read_lines(listed: Listed, text: str) -> None:
    lines = text.split("\n")
    for start, line in enumerate(lines[:_TITLE_ROWS]):
        rows = {delimiter: next(_rows(line, delimiter), (0, []))[1] for delimiter in _DELIMITERS}
        headings = {key: row for key, row in rows.items() if "image" in map(_heading, row)}
        if headings:
            delimiter = max(headings, key=lambda key: len(headings[key]))
            return _read_table(listed, lines, start, delimiter)
        if listed.has(line):
            break
    else:
        _check_is_no_table(listed, lines)
    for number, line in enumerate(lines, start=1):
        if _bare(line) and (not line.lstrip().startswith("#") or listed.has(line)):
            listed.add(line, f"line {number}")
    return None


def _check_is_no_table(listed: Listed, lines: list[str]) -> None:
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    if rows and any(all(delimiter in row for row in rows[-2:]) for delimiter in _DELIMITERS):
        raise UsageError(
            f"The list {listed.path} is a table with no column called image. Give that heading to the column "
            "of paths."
        )


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def _is_well_quoted(lines: list[str], delimiter: str) -> bool:
    """A row may span lines, but a stray quote would silently swallow the rows below it."""
    try:
        return bool(list(_rows("\n".join(lines), delimiter, strict=True)))
    except csv.Error:
        return False


def _read_table(listed: Listed, lines: list[str], lines_above: int, delimiter: str) -> None:
    rows = _rows("\n".join(lines[lines_above:]), delimiter)
    headings = [_heading(cell) for cell in next(rows)[1]]
    if headings.count("image") > 1:
        raise UsageError(f"The list {listed.path} has several columns called image. Rename all but one.")
    column = headings.index("image")
    label_columns = [index for index, heading in enumerate(headings) if _LABEL_KEY.search(heading)]
    last = lines_above + 1
    for line, row in rows:
        first, last = last + 1, lines_above + line
        row += [""] * (len(headings) - len(row))
        image = row[column]
        if last > first and not _is_well_quoted(lines[first - 1 : last], delimiter):
            raise UsageError(f"The list {listed.path} has a quote that is not closed, in line {first}.")
        is_comment = row[0].startswith("#") and not listed.has(image)
        if "".join(row).strip() and _heading(image) != "image" and not is_comment:
            listed.add(image, f"line {first}")
            listed.labels += [listed.locate(row[index]) for index in label_columns if _bare(row[index])]
