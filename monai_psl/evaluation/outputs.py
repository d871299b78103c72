"""The files that `evaluate` and `compare` write."""

import json
import math
from os import PathLike
from pathlib import Path
from typing import Any

from monai_psl.errors import UsageError
from monai_psl.io.staging import staged
from monai_psl.paths import user_path


def free_folder(output: str | PathLike | None, names: tuple[str, ...], overwrite: bool) -> Path | None:
    """The folder for these files, if one was given. It is refused before the work, not after it."""
    if output is None:
        return None
    folder = user_path(output)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder for the output.")
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise UsageError(
                f"{folder / name} exists. Choose another folder, or replace it with --overwrite."
            )
    return folder


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    """All of the files, or none."""
    with staged([folder / name for name in contents]) as drafts:
        for draft, content in zip(drafts, contents.values(), strict=True):
            draft.write_bytes(content)


def to_json(value: Any) -> bytes:
    """Strict JSON: what is infinite or could not be measured becomes null."""
    return json.dumps(_finite(value), indent=2, allow_nan=False).encode() + b"\n"


def format_number(value: float | None, spec: str) -> str:
    """A dash stands for what could not be measured."""
    return format(value, spec) if value is not None and math.isfinite(value) else "–"


def markdown_table(rows: list[dict[str, str]]) -> str:
    """Rows that share their keys, in padded columns, so that it reads as well in a terminal."""
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    lines = [{key: key for key in widths}, {key: "-" * width for key, width in widths.items()}, *rows]
    return "\n".join(f"| {' | '.join(line[key].ljust(widths[key]) for key in widths)} |" for line in lines)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
