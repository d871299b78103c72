"""The one place that looks up the call stack, because a config cannot see its own text or folder."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from monai.bundle import create_workflow


def calling[T](kind: type[T]) -> T | None:
    """The nearest object of this kind whose method is running."""
    return next((owner for frame in _frames() if isinstance(owner := frame.f_locals.get("self"), kind)), None)


def is_monais_command_line() -> bool:
    return getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "") == "monai.bundle.__main__"


def override_as_given(name: str) -> Any:
    """Before Fire took the # of `case#2` for a comment, or MONAI made it a ::. None if unknown."""
    if is_monais_command_line():
        flags = (f"--{name}", f"--{name.replace('_', '-')}")
        for argument, following in reversed(list(zip(sys.argv, [*sys.argv[1:], None], strict=True))):
            flag, joined, value = argument.partition("=")
            if flag in flags:
                return value if joined else following
    frame = next(
        (frame for frame in _frames() if frame.f_code is inspect.unwrap(create_workflow).__code__), None
    )
    return None if frame is None else frame.f_locals["kwargs"].get(name)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
