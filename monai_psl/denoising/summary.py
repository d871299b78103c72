"""What became of each scan of a batch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from monai_psl.console import counted
from monai_psl.errors import PslError

Status = Literal["denoised", "unchanged", "already written", "failed", "skipped"]


@dataclass(frozen=True)
class ScanResult:
    """One row of the table.

    Attributes:
        input: the scan's path, with its series number for DICOM.
        message: why it failed, or was skipped or left unchanged.
        noise_before_hu, noise_after_hu: in flat tissue, the median over the slices; None if unknown.
    """

    input: str
    status: Status
    output: str = ""
    noise_before_hu: float | None = None
    noise_after_hu: float | None = None
    model: str = ""
    weights: str = ""
    level: str = ""
    message: str = ""
    warnings: tuple[str, ...] = ()


@dataclass
class Summary:
    """A row for each scan, and for each file that was skipped. The other attributes are views of those."""

    rows: list[ScanResult] = field(default_factory=list)

    @property
    def done(self) -> list[str]:
        return self._inputs("denoised")

    @property
    def unchanged(self) -> list[str]:
        return self._inputs("unchanged")

    @property
    def done_before(self) -> list[str]:
        return self._inputs("already written")

    @property
    def failed(self) -> dict[str, str]:
        return {row.input: row.message for row in self.rows if row.status == "failed"}

    @property
    def warnings(self) -> dict[str, list[str]]:
        return {row.input: list(row.warnings) for row in self.rows if row.warnings}

    @property
    def skipped_files(self) -> int:
        return len(self._inputs("skipped"))

    def _inputs(self, status: Status) -> list[str]:
        return [row.input for row in self.rows if row.status == status]

    def __str__(self) -> str:
        counts = Counter[str](row.status for row in self.rows)
        parts = [f"{counted(counts['denoised'], 'scan')} denoised"]
        parts += [
            f"{counts[each]} {each}" for each in ("unchanged", "already written", "failed") if counts[each]
        ]
        if counts["skipped"]:
            parts.append(f"{counted(counts['skipped'], 'file')} skipped")
        return ", ".join(parts)


class ScansFailed(PslError):
    """Some scans of a batch failed. The others are done, as `summary` says."""

    def __init__(self, summary: Summary) -> None:
        super().__init__("\n".join([f"{summary}:", *(f"  {k}: {why}" for k, why in summary.failed.items())]))
        self.summary = summary
