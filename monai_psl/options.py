"""Checking options. A command line hands them over as whatever they happen to look like."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from monai_psl.errors import UsageError
from monai_psl.io import Scan, Shard
from monai_psl.paths import user_path


def _flag(value: Any) -> bool:
    # `--resume false` arrives as the string "false".
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "1")


def _path(value: Any) -> Path:
    if isinstance(value, str):
        # MONAI's parser has rewritten each # as its own separator.
        return user_path(value.replace("::", "#"))
    if not isinstance(value, os.PathLike):
        raise ValueError("a path (write ./ before a name that looks like a number)")
    return Path(value)


def _source(value: Any) -> Path | tuple[Scan, ...] | list[Path]:
    if isinstance(value, Sequence) and value and all(isinstance(scan, Scan) for scan in value):
        return tuple(value)
    if isinstance(value, list):  # not a tuple, which is what a bundle's command line makes of the name a,b
        return [_path(each) for each in value]
    if not (path := _path(value)).exists():
        raise UsageError(f"{path} does not exist. Give a scan, or a folder of scans.")
    return path


def _shard(value: Any) -> Shard:
    if isinstance(value, Shard):
        return value
    return Shard.parse("/".join(map(str, value)) if isinstance(value, list | tuple) else str(value))


def _series(value: Any) -> int | str:
    """Text may be a number or a UID, which the search tells apart."""
    return value if isinstance(value, str) else _number(-(2**31), 2**31, "a series number or UID", int)(value)


def _number(lowest: float, highest: float, wanted: str, kind: type = float) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        try:
            number = math.nan if isinstance(value, bool) else float(value)  # YAML reads 1e-3 as a string
        except (TypeError, ValueError):
            number = math.nan
        if not lowest <= number <= highest or kind(number) != number:
            raise ValueError(wanted)
        return kind(number)

    return convert


def _choice(*choices: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        if value not in choices:
            raise ValueError(" or ".join(choices))
        return value

    return convert


def _scale(value: Any) -> tuple[float, float]:
    wanted = "a slope that is not 0, and an intercept"
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(wanted)
    slope, intercept = map(_number(-1e12, 1e12, wanted), value)
    if slope == 0:
        raise ValueError(wanted)
    return slope, intercept


_POSITIVE = _number(1e-12, 1e12, "a positive number")
_FLAGS = "overwrite distributed quiet keep_private uncertainty from_scratch resume mlflow upload_previews"
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_FLAGS.split(), _flag),
    **dict.fromkeys(("minutes", "default_minutes", "learning_rate"), _POSITIVE),
    **dict.fromkeys(("output_dir", "bundle_root", "list", "table"), _path),
    **dict.fromkeys(("dataset_dir", "reference_dir"), _source),
    "iterations": _number(1, 1e12, "a positive whole number", int),
    "seed": _number(0, 2**32 - 1, "a whole number from 0 to 2^32 - 1", int),
    "series": _series,
    "shard": _shard,
    "dose_gain": _number(1, 1e6, "a number from 1 up, such as 4"),
    "noise_hu": _number(1e-3, 1e4, "a positive number of HU, such as 12"),
    "strength": _number(0, 1, "a number from 0 to 1"),
    "scale": _scale,
    "format": _choice("nifti"),
    "precision": _choice("auto", "float32"),
    "experiment": str,
}


def convert_option(name: str, value: Any) -> Any:
    """The option as its proper type."""
    try:
        return CONVERTERS[name](value)
    except ValueError as error:
        raise UsageError(f"{name} must be {error}, not {value!r}.") from None
