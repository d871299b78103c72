"""Finding misspelt overrides, which MONAI would ignore."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigExpression, ConfigParser

from monai_psl.errors import UsageError


def check_keys(config: Mapping[str, Any], config_folder: Path, also_known: Collection[str]) -> None:
    """Refuse a key that the bundle's own config lacks and that nothing refers to: it could have no effect."""
    written = [ConfigParser.load_config_file(path) for path in sorted(config_folder.glob("*.yaml"))]
    bases = [base for base in written if base.keys() <= config.keys()]
    known = {*also_known, *(key for base in bases for key in _keys(base))}
    used = {ref.replace("#", "::") for text in _texts(config) for ref in re.findall(r"@([\w#:]*\w)", text)}
    used |= {ref.partition("::")[0] for ref in used}
    for key in _keys(config):
        # `$import` lines act without being referred to.
        imports = any(map(ConfigExpression.is_import_statement, _texts(config.get(key))))
        if key not in known and key not in used and not imports:
            close = difflib.get_close_matches(key, sorted(known), 1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/bundles.md lists the options."
            raise UsageError(f"There is no option '{key}'. {hint}".replace("::", "#"))


def _keys(config: Mapping[str, Any]) -> Iterator[str]:
    yield from config
    yield from (f"train::{key}" for key in config.get("train", ()))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
