"""What the user sees while an engine runs."""

import sys
from dataclasses import dataclass

from tqdm import tqdm

_LOG_EVERY_S = 15.0


@dataclass(frozen=True)
class Console:
    """Messages and progress on standard error. A quiet console shows warnings alone."""

    quiet: bool = False

    def say(self, message: str) -> None:
        if not self.quiet:
            self.warn(message)

    def warn(self, message: str) -> None:
        (tqdm.write if sys.stderr.isatty() else print)(message, file=sys.stderr)

    def bar(self, action: str, total: float, done: float = 0) -> tqdm:
        """A moving bar on a terminal. A log file gets a line now and then."""
        shared = {"desc": action, "total": total, "initial": done, "disable": self.quiet, "leave": False}
        shared.update(miniters=0, smoothing=0)
        if sys.stderr.isatty():
            return tqdm(bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}", **shared)
        layout = "{desc}: {percentage:.0f}%, {remaining} left{postfix}"
        return _LogLines(bar_format=layout, delay=_LOG_EVERY_S, mininterval=_LOG_EVERY_S, **shared)


class _LogLines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
