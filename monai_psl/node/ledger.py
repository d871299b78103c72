"""The record of every series, in SQLite. What `save` has returned from survives a power cut."""

import sqlite3
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from monai_psl.errors import PslError
from monai_psl.node.rules import Traits

FORMAT = 1

# The exclusive lock keeps a second node out of the spool, and ends with the process that holds it.
_SET_UP = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS series (
    key TEXT PRIMARY KEY, state TEXT, since REAL, expires REAL, outstanding TEXT, record TEXT
);
CREATE TABLE IF NOT EXISTS contents (key TEXT PRIMARY KEY, made TEXT, cleared TEXT);
CREATE INDEX IF NOT EXISTS by_state ON series (state, since);
CREATE INDEX IF NOT EXISTS by_expiry ON series (expires);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class State(StrEnum):
    ARRIVING = "arriving"
    WAITING = "waiting"
    SENDING = "sending"
    SENT = "sent"
    SKIPPED = "skipped"
    FAILED = "failed"


class Series(BaseModel):
    """One series. Times are Unix times.

    Attributes:
        since: When it entered its state.
        expires: When its files are removed or, if they are gone, when it is forgotten.
        description: Safe to show, unlike those in `traits`.
        interrupted: Whether more images should be expected if the node stops now.
        revision: Counts the times that it began to arrive.
        output_revision: The revision that was denoised last, which names the output's folder.
        delivered: When each destination had all of that output.
        refused: Why a destination will not take it.
    """

    key: str
    state: State = State.ARRIVING
    since: float
    expires: float | None = None
    sender: str
    number: int | None
    description: str
    traits: list[Traits] = []
    has_files: bool = False
    interrupted: bool = False
    revision: int = 0
    received_at: float
    settled_at: float | None = None
    image_count: int | None = None
    treatment: str = ""
    denoising_s: float | None = None
    output_revision: int | None = None
    output_count: int = 0
    destinations: list[str] = []
    delivered: dict[str, float] = {}
    refused: dict[str, str] = {}
    cause: str = ""
    notes: list[str] = []
    warnings: list[str] = []

    @property
    def outstanding(self) -> list[str]:
        """The destinations that have neither taken nor refused it."""
        return [name for name in self.destinations if name not in self.delivered | self.refused]

    @property
    def may_be_retried(self) -> bool:
        return (
            self.has_files
            if self.state == State.FAILED
            else self.state == State.SENDING and bool(self.refused)
        )

    def __str__(self) -> str:
        return f"{self.key} (series {'?' if self.number is None else self.number} from {self.sender})"


class Contents(NamedTuple):
    """Keys of images: those in the latest output, and those that were delivered and have left the spool."""

    made: frozenset[str] = frozenset()
    cleared: frozenset[str] = frozenset()


class Ledger:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, timeout=1, check_same_thread=False)
        try:
            if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise sqlite3.NotSupportedError("a later version of monai-psl wrote it")
            self._database.executescript(_SET_UP)
        except sqlite3.Error as error:
            self._database.close()
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise PslError(f"another node is using {path.parent}; give each its own spool") from error
            raise PslError(f"{path} cannot be opened: {error}") from error

    def get(self, key: str) -> Series | None:
        row = self._database.execute("SELECT record FROM series WHERE key = ?", (key,)).fetchone()
        return Series.model_validate_json(row[0]) if row else None

    def contents(self, key: str) -> Contents:
        row = self._database.execute("SELECT made, cleared FROM contents WHERE key = ?", (key,)).fetchone()
        return Contents(*(frozenset(keys.split()) for keys in row or ()))

    def save(self, series: Series, contents: Contents | None = None) -> None:
        with self._database:
            outstanding = "".join(f"\n{name}\n" for name in series.outstanding)
            row = (series.key, series.state, series.since, series.expires, outstanding)
            self._database.execute(
                "REPLACE INTO series VALUES (?, ?, ?, ?, ?, ?)", (*row, series.model_dump_json())
            )
            if contents is not None:
                keys = (series.key, *map(" ".join, contents))
                self._database.execute("REPLACE INTO contents VALUES (?, ?, ?)", keys)

    def forget(self, key: str) -> None:
        with self._database:
            self._database.execute("DELETE FROM series WHERE key = ?", (key,))
            self._database.execute("DELETE FROM contents WHERE key = ?", (key,))

    def oldest(self, state: State) -> Iterator[Series]:
        return self._select("state = ? ORDER BY since", state)

    def bound_for(self, destination: str) -> Iterator[Series]:
        """The series that are ready for a destination, oldest first."""
        condition = "state = ? AND instr(outstanding, ?) ORDER BY since"
        return self._select(condition, State.SENDING, f"\n{destination}\n")

    def newest(self, state: State, count: int) -> Iterator[Series]:
        return self._select("state = ? ORDER BY since DESC LIMIT ?", state, count)

    def expired(self, now: float, count: int) -> Iterator[Series]:
        return self._select("expires <= ? ORDER BY expires LIMIT ?", now, count)

    def counts(self) -> dict[State, int]:
        found = dict(self._database.execute("SELECT state, COUNT(*) FROM series GROUP BY state"))
        return {state: found.get(state, 0) for state in State}

    def close(self) -> None:
        self._database.close()

    def _select(self, condition: str, *values: object) -> Iterator[Series]:
        """The keys are fetched first, so the caller may save while it iterates."""
        keys = self._database.execute(f"SELECT key FROM series WHERE {condition}", values).fetchall()
        return filter(None, (self.get(key) for (key,) in keys))
