"""Finding wrong overrides, which MONAI would ignore or bury in a traceback."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigExpression, ConfigParser

from monai_psl.console import Console
from monai_psl.errors import PslError, UsageError
from monai_psl.models.spec import is_plain
from monai_psl.options import CONVERTERS, convert_option


def check_overrides(parser: ConfigParser, config_folder: Path, also_known: Collection[str] = ()) -> None:
    """Refuse what can have no effect, and give each option that is no expression its proper type."""
    config = parser.get()
    for retired in {"val_transform", "val_loss"} & parser.get("train#trainer", {}).keys():
        Console().warn(f"Ignoring {retired}: validation now estimates every method's error in the same way.")
        del config["train"]["trainer"][retired]
    _check_keys(config, config_folder, {*also_known, "_meta_"})
    for name in CONVERTERS.keys() & config.keys():
        value = config[name]
        if value is not None and (is_plain(value) or not isinstance(value, str | Mapping)):
            parser[name] = convert_option(name, value)


def users_error(error: BaseException | None) -> BaseException | None:
    """The user's own error, if that is what MONAI has wrapped."""
    while type(error) is RuntimeError:
        if isinstance(error.__cause__, TypeError) and "argument" in str(error.__cause__):
            return UsageError(f"An override is misspelt or missing: {error.__cause__}")
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError) and "Cannot locate" in str(error):
        return UsageError(f"A _target_ is misspelt: {error}")
    return error if isinstance(error, PslError | OSError | KeyboardInterrupt) else None


def references(value: Any) -> set[str]:
    """The ids that part of a config refers to, and the top-level keys that hold them."""
    used = {ref.replace("#", "::") for text in _texts(value) for ref in re.findall(r"@([\w#:]*\w)", text)}
    return used | {ref.partition("::")[0] for ref in used}


def is_import(value: Any) -> bool:
    """`$import` lines act without being referred to."""
    return any(map(ConfigExpression.is_import_statement, _texts(value)))


def _check_keys(config: Mapping[str, Any], config_folder: Path, also_known: Collection[str]) -> None:
    """Refuse a key that the bundle's own config lacks and that nothing refers to: it could have no effect."""
    written = [ConfigParser.load_config_file(path) for path in sorted(config_folder.glob("*.yaml"))]
    bases = [base for base in written if base.keys() <= config.keys()]
    known = {*also_known, *(key for base in bases for key in _keys(base))}
    used = references(config)
    for key in _keys(config):
        if key not in known and key not in used and not is_import(config.get(key)):
            close = difflib.get_close_matches(key, sorted(known), 1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/bundles.md lists the options."
            raise UsageError(f"There is no option '{key}'. {hint}".replace("::", "#"))


def _keys(config: Mapping[str, Any]) -> Iterator[str]:
    yield from config
    yield from (f"{part}::{key}" for part in ("train", "validate") for key in config.get(part, ()))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
