"""What was done to a scan, and the mark by which an output is known again."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from monai_psl import __version__
from monai_psl.io.encoding import Scale
from monai_psl.io.problems import NotEligible

Kind = Literal["denoised", "simulated", "uncertainty"]

EARLIER = "; before: "
"""Ends our record where the source's own follows."""

_MARK = re.compile(r"monai-psl (denoised|simulated|uncertainty) \[([0-9a-f]{12})\] ?(.*)")
_LEVEL = re.compile(r"(?:dose gain|noise|strength) [\d.].*")
_AFTER_LEVEL = re.compile(r"(dose(?= \d)|weights|scale|version) (.*)")


class Content(Protocol):
    """What a fingerprint needs of a scan."""

    scale: Scale | None

    def digest(self) -> str: ...


@dataclass(frozen=True)
class Mark:
    """Found in our outputs. The fingerprint is the same only for the same work on the same content."""

    kind: str
    fingerprint: str
    details: str = field(default="", compare=False)

    @classmethod
    def parse(cls, text: str) -> "Mark | None":
        match = _MARK.match(text.partition(EARLIER)[0].partition("\0")[0])
        return cls(*match.groups()) if match else None

    @property
    def is_result(self) -> bool:
        """Results are not taken as input again. A simulated scan is there to be denoised."""
        return self.kind != "simulated"

    def check_is_input(self, include_own_output: bool) -> None:
        if self.kind == "uncertainty":
            raise NotEligible("an uncertainty map from monai-psl")
        if self.is_result and not include_own_output:
            raise NotEligible("already denoised by monai-psl")


@dataclass(frozen=True)
class Derivation:
    """The work that makes an output.

    Attributes:
        level: Such as "dose gain 4", "noise 12 HU" or "strength 0.84".
        dose: The fraction that a simulated scan has.
        settings: Any other choice that changes the pixels.
        arithmetic: Such as "bfloat16 on cpu". It moves a few pixels slightly, so it gives other UIDs; but
            work that was begun on another machine counts as done.
    """

    kind: Kind = "denoised"
    method: str = ""
    weights_hash: str = ""
    level: str = ""
    dose: float | None = None
    settings: str = ""
    arithmetic: str = field(default="", repr=False)  # hashes are of the repr

    @classmethod
    def recorded(cls, mark: Mark) -> "Derivation":
        """The method, level, dose and weights that an output names."""
        details = [detail for detail in mark.details.strip().split(", ") if detail]
        named = {
            index: found for index, text in enumerate(details) if (found := _AFTER_LEVEL.fullmatch(text))
        }
        values = {found[1]: found[2] for found in reversed(named.values())}
        leading = details[: min(named, default=len(details))]
        level_at = next((index for index, text in enumerate(leading) if _LEVEL.fullmatch(text)), len(leading))
        dose = re.match(r"\d+(\.\d+)?(e-\d+)?", values.get("dose", ""))
        kind: Any = mark.kind
        return cls(
            kind,
            method=", ".join(leading[:level_at]),
            weights_hash=values.get("weights", ""),
            level=", ".join(leading[level_at:]),
            dose=float(dose[0]) if dose else None,
        )

    def mark(self, scan: Content, *, keep_private: bool) -> Mark:
        return Record.of(self, scan, keep_private=keep_private).mark


@dataclass(frozen=True)
class Record:
    """One work on one scan.

    Attributes:
        identity: A SHA-256 of the work, the version and the source's content.
    """

    derivation: Derivation
    scale: Scale | None
    identity: str

    @classmethod
    def of(cls, derivation: Derivation, scan: Content, *, keep_private: bool) -> "Record":
        scale = (float(scan.scale[0]), float(scan.scale[1])) if scan.scale else None
        return cls(derivation, scale, _hash(derivation, scale, __version__, keep_private, scan.digest()))

    @property
    def mark(self) -> Mark:
        return Mark(self.derivation.kind, self.identity[:12])

    def work_code(self, *more: object) -> int:
        """The same for one work on any scan."""
        return int(_hash(self.derivation, self.scale, __version__, *more), 16)

    def text(self, most_letters: int = 512) -> str:
        """One ASCII line. Where it does not fit, the least telling details go whole, so no number is cut."""
        work = self.derivation
        level, _, qualifier = work.level.partition(", ")
        details = [
            (3, work.method),
            (0, level),
            (4, qualifier),
            (0, work.dose is not None and f"dose {float(work.dose)!r}"),
            (1, work.weights_hash and f"weights {work.weights_hash}"),
            (5, self.scale and "scale {!r} {!r}".format(*self.scale)),
            (6, f"version {__version__}"),
            (7, work.settings),
            (7, work.arithmetic),
        ]
        for dropped_from in range(8, 0, -1):
            kept = ", ".join(str(detail) for rank, detail in details if detail and rank < dropped_from)
            line = f"monai-psl {work.kind} [{self.mark.fingerprint}] {kept}"
            if len(line) <= most_letters:
                break
        return re.sub(r"[^ -~]", "?", line)[:most_letters]


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
