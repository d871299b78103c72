"""What the user sees while a command runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from monai_psl.errors import printable

_FIRST_LINE_S, _LOG_EVERY_S = 0.3, 15.0


@dataclass(frozen=True)
class Console:
    """Messages and progress on standard error. A quiet console shows warnings alone."""

    quiet: bool = False

    def say(self, message: str) -> None:
        if not self.quiet:
            self.warn(message)

    def warn(self, message: str) -> None:
        (tqdm.write if sys.stderr.isatty() else print)(printable(message), file=sys.stderr)

    def bar(self, action: str, total: float, done: float = 0) -> tqdm:
        """A moving bar on a terminal. A log file gets a line now and then."""
        bar = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        line = "{desc}: {percentage:.0f}%, {remaining} left{postfix}"
        return self._meter(bar if sys.stderr.isatty() else line, desc=action, total=total, initial=done)

    @contextmanager
    def counter(self) -> Iterator[Callable[[str, int, int | None], None]]:
        """For work in stages of unknown length. Gives a function of the stage, a count and any total."""
        with self._meter("{desc}") as meter:

            def show(stage: str, done: int, total: int | None) -> None:
                meter.set_description_str(
                    f"{stage}: {done}{' so far' if total is None else f' of {total}'}", False
                )
                meter.update()

            yield show

    def _meter(self, layout: str, **options: Any) -> tqdm:
        options.update(bar_format=layout, disable=self.quiet, leave=False, miniters=0, smoothing=0)
        if sys.stderr.isatty():
            return tqdm(**options)
        return _LogLines(delay=_FIRST_LINE_S, mininterval=_FIRST_LINE_S, **options)


class _LogLines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr)
            self.mininterval = _LOG_EVERY_S


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
