"""Rewrite docs/api.md from the docstrings of the public names."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
PACKAGES = ("", ".denoising", ".transforms", ".networks", ".data", ".losses", ".engines", ".handlers")
INTRODUCTION = """# API reference

`scripts/api_reference.py` builds this page from the docstrings. [The Python API](python-api.md) is the guide.
"""


def call(name: str, member: Any) -> str:
    try:
        parameters = inspect.signature(member).parameters.values()
    except ValueError:
        return name
    return name + str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def entry(name: str, member: Any) -> str:
    summary, _, details = inspect.cleandoc(member.__doc__ or "").partition("\n\n")
    block = "\n\n".join(filter(None, (call(name, member), details)))
    summary = "" if summary.startswith(f"{name}(") else f"{summary}\n\n"  # a dataclass's own is its call
    return f"### `{name}`\n\n{summary}```text\n{block}\n```\n"


def sections() -> Iterator[str]:
    for package in PACKAGES:
        module = importlib.import_module(f"monai_psl{package}")
        yield f"## `{module.__name__}`\n\n{inspect.getdoc(module)}\n"
        members = {name: getattr(module, name) for name in module.__all__}
        yield from (entry(name, member) for name, member in members.items() if callable(member))


def reference() -> str:
    return "\n".join([INTRODUCTION, *sections()])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
