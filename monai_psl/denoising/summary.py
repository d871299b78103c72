"""What became of each scan of a batch."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from monai_psl import __version__
from monai_psl.console import counted
from monai_psl.denoising.stream import DenoisedSlab
from monai_psl.errors import PslError
from monai_psl.io import Scan

Status = Literal["denoised", "unchanged", "already written", "failed", "skipped"]


@dataclass(frozen=True, kw_only=True, slots=True)
class ScanResult:
    """One row of the table; docs/cohorts.md explains each column. What is unknown is None, or empty.

    Attributes:
        label: the scan's short name in messages. It is no column.
    """

    label: str
    input: str
    series: int | None = None
    output: str = ""
    status: Status
    noise_before_hu: float | None = None
    noise_after_hu: float | None = None
    model: str = ""
    weights: str = ""
    level: str = ""
    arithmetic: str = ""
    version: str = __version__
    message: str = ""
    warnings: tuple[str, ...] = ()
    slices: int | None = None
    rows: int | None = None
    columns: int | None = None
    pixel_mm: float | None = None
    thickness_mm: float | None = None
    manufacturer: str = ""
    scanner: str = ""
    kernel: str = ""
    kvp: float | None = None
    exposure_mas: float | None = None
    ctdi_vol_mgy: float | None = None
    fingerprint: str = ""
    shard: str = ""

    @classmethod
    def of(cls, scan: Scan, *, model: str, weights: str, level: str) -> ScanResult:
        """What the headers say of a scan that is not yet done."""
        acquisition = scan.acquisition
        return cls(
            label=scan.label,
            input=str(scan.source) if scan.files else "",
            series=scan.series_number,
            status="failed",
            model=model,
            weights=weights,
            level=level,
            slices=scan.shape[0],
            rows=scan.shape[1],
            columns=scan.shape[2],
            pixel_mm=round(scan.pixel_mm[0], 6),
            thickness_mm=acquisition.thickness_mm,
            manufacturer=acquisition.manufacturer,
            scanner=acquisition.model,
            kernel=acquisition.kernel,
            kvp=acquisition.kvp,
            exposure_mas=acquisition.exposure_mas,
            ctdi_vol_mgy=acquisition.ctdi_vol_mgy,
        )

    def __str__(self) -> str:
        if self.status == "denoised" and None not in (self.noise_before_hu, self.noise_after_hu):
            noise = f"{self.noise_before_hu:.1f} HU before, {self.noise_after_hu:.1f} HU after"
            return f"{self.label}: noise {noise} ({self.level})"
        return ": ".join(filter(None, (self.label, self.status, self.message)))


class SlabTally:
    """Gathers a scan's figures and warnings as its slabs pass."""

    def __init__(self) -> None:
        self._noise_hu = [np.empty((2, 0))]
        self._warnings: dict[str, None] = {}
        self._compared, self._changed = Counter[Scan](), False

    def add(self, slab: DenoisedSlab, source: Scan | None = None) -> None:
        """With the `source` of the slab, it is also noted whether a pixel has changed."""
        self._noise_hu.append(np.stack([slab.noise_before_hu, slab.noise_after_hu]))
        self._warnings.update(dict.fromkeys(slab.warnings))
        if source is not None:
            start = self._compared[source]
            self._compared[source] += len(slab.image)
            self._changed = self._changed or any(
                (np.abs(image - source.read(index, index + 1)[0]) > 0).any()  # NaN is no change
                for index, image in enumerate(slab.image, start)
            )

    def complete(self, row: ScanResult, *, changed: bool | None = None) -> ScanResult:
        """The row of a scan that is done, with the median noise of the slices that have any."""
        noise_hu = np.concatenate(self._noise_hu, 1)
        noise_hu = noise_hu[:, np.isfinite(noise_hu).all(0) & (noise_hu[0] > 0)]
        before_hu, after_hu = np.median(noise_hu, 1).round(2).tolist() if noise_hu.size else (None, None)
        row = replace(row, noise_before_hu=before_hu, warnings=tuple(self._warnings))
        if self._changed if changed is None else changed:
            return replace(row, status="denoised", noise_after_hu=after_hu)
        measured = "" if before_hu is None else f", with {before_hu:.1f} HU of noise"
        message = f"no pixel changes at {row.level}{measured}"
        return replace(row, status="unchanged", noise_after_hu=before_hu, message=message)


@dataclass
class Summary:
    """A row for each scan, and for each file that was skipped. The lists are views of those, by label."""

    rows: list[ScanResult] = field(default_factory=list)

    @property
    def done(self) -> list[str]:
        """Those that this run wrote, `unchanged` ones too."""
        return self._labels("denoised", "unchanged")

    @property
    def unchanged(self) -> list[str]:
        return self._labels("unchanged")

    @property
    def done_before(self) -> list[str]:
        return self._labels("already written")

    @property
    def failed(self) -> dict[str, str]:
        return {row.label: row.message for row in self.rows if row.status == "failed"}

    @property
    def warnings(self) -> dict[str, list[str]]:
        return {row.label: list(row.warnings) for row in self.rows if row.warnings}

    @property
    def skipped_files(self) -> int:
        return len(self._labels("skipped"))

    def _labels(self, *statuses: Status) -> list[str]:
        return [row.label for row in self.rows if row.status in statuses]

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

    def __reduce__(self) -> tuple[type, tuple[Summary]]:
        """A process pool hangs on an error that it cannot rebuild."""
        return type(self), (self.summary,)
