"""What was done to a scan, and the mark by which an output is known again."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from monai_psl import __version__
from monai_psl.io.scan import NotEligible, Scan

Kind = Literal["denoised", "simulated", "uncertainty"]
KINDS: tuple[Kind, ...] = ("denoised", "simulated", "uncertainty")

_MARK = re.compile(rf"monai-psl ({'|'.join(KINDS)}) \[([0-9a-f]{{12}})\]")


class Mark(NamedTuple):
    """Found in our outputs. The fingerprint is the same only for the same work on the same files."""

    kind: str
    fingerprint: str

    @classmethod
    def parse(cls, text: str) -> "Mark | None":
        match = _MARK.match(text)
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

    def __str__(self) -> str:
        return f"monai-psl {self.kind} [{self.fingerprint}]"


@dataclass(frozen=True)
class Derivation:
    """The work that makes an output. `settings` holds any other choice that changes its pixels."""

    kind: Kind = "denoised"
    method: str = ""
    weights_hash: str = ""
    level: str = ""
    dose: float | None = None
    settings: str = ""

    def mark(self, scan: Scan, *, keep_private: bool) -> Mark:
        states = [(state.st_size, state.st_mtime_ns) for state in (file.stat() for file in scan.files)]
        work = repr((self.kind, self._details(), keep_private, scan.encoding(0), states))
        return Mark(self.kind, hashlib.sha256(work.encode()).hexdigest()[:12])

    def describe(self, mark: Mark) -> str:
        """One ASCII line, most telling first, as NIfTI keeps only 79 characters."""
        return f"{mark} {self._details()}".encode("ascii", "replace").decode()

    def _details(self) -> str:
        details = [
            self.method,
            self.level,
            self.dose is not None and f"dose {self.dose:g}",
            self.weights_hash and f"weights {self.weights_hash}",
            f"version {__version__}",
            self.settings,
        ]
        return ", ".join(detail for detail in details if detail)
