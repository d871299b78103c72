"""Threads that repeat a step, and the growing waits between tries."""

import logging
import sqlite3
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FIRST_WAIT_S = 1.0
LONGEST_WAIT_S = 60.0

log = logging.getLogger(__name__)


@dataclass
class Backoff:
    """Waits of 1, 2, 4, ... seconds, up to a minute."""

    cause: str = ""
    wait_s: float = 0.0
    due: float = 0.0

    def fail(self, cause: str, started: float) -> None:
        """The wait counts from when the try `started`, so that a slow failure does not stretch it."""
        self.cause, self.wait_s = cause, min(max(2 * self.wait_s, FIRST_WAIT_S), LONGEST_WAIT_S)
        self.due = started + self.wait_s

    def is_due(self) -> bool:
        return time.monotonic() >= self.due


def describe_fault(error: Exception) -> str:
    """The system's own words, or else only the kind and place: other messages may quote a header."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, sqlite3.Error):
        return f"the ledger cannot be used: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return f"an unexpected {type(error).__name__}{place}"


class Loop(threading.Thread):
    """Repeats `step`, which says whether it found work. An error only pauses it, and shows in `fault`."""

    def __init__(self, name: str, step: Callable[[], bool], idle_s: float) -> None:
        super().__init__(name=name, daemon=True)
        self._step, self._idle_s = step, idle_s
        self._woken, self._stopping = threading.Event(), threading.Event()
        self.fault = ""

    def run(self) -> None:
        backoff = Backoff()
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                is_busy = self._step()
            except Exception as error:
                self.fault = describe_fault(error)
                backoff.fail(self.fault, time.monotonic())
                log.error("%s is held up: %s; next try in %g s", self.name, self.fault, backoff.wait_s)
                self._stopping.wait(backoff.wait_s)
                continue
            self.fault, backoff = "", Backoff()
            if not is_busy and not self._stopping.is_set():
                self._woken.wait(self._idle_s)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()
