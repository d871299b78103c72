"""What is under a path: each scan's size, spacing, kernel and noise, and why any file is not used."""

import json
import os
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from monai_psl.console import Console
from monai_psl.denoising.batch import each_scan
from monai_psl.errors import ScanError, printable
from monai_psl.io import Scan, Skip, find_scans
from monai_psl.io.encoding import Scale
from monai_psl.noise import measure_noise
from monai_psl.paths import user_path

_MEASURED_SLICES = 8
_NAMED_FILES = 3


@dataclass(frozen=True)
class ScanFacts:
    """One scan. The noise is that of a few slices in the middle; `step_mm` is the least and the most."""

    label: str
    format: str
    series: int | None
    slices: int
    rows: int
    columns: int
    stacks: int
    pixel_mm: tuple[float, float]
    step_mm: tuple[float, float] | None
    kernel: str
    noise_hu: float
    pixel_correlation: float

    def cells(self) -> list[str]:
        return [
            self.label,
            "-" if self.series is None else str(self.series),
            f"{self.columns}x{self.rows}x{self.slices}" + (f" ({self.stacks} stacks)" * (self.stacks > 1)),
            "x".join(dict.fromkeys(f"{mm:.3g}" for mm in self.pixel_mm[::-1])),
            "-".join(dict.fromkeys(f"{round(mm, 2):g}" for mm in self.step_mm or ())) or "-",
            self.kernel or "-",
            f"{self.noise_hu:.1f}",
            f"{self.pixel_correlation:.2f}" if self.noise_hu else "-",
        ]


@dataclass(frozen=True)
class Inspection:
    """Holds no patient name, ID or UID from any header. Paths are relative to the input."""

    scans: list[ScanFacts]
    skipped: list[Skip]
    failed: list[Skip]

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2, default=Path.as_posix)

    def as_text(self) -> str:
        parts = [self._table() if self.scans else ["No CT scan was found."]]
        by_reason = defaultdict(list)
        for skip in self.skipped:
            by_reason[skip.reason].append(str(skip.path))
        if by_reason:
            lines = [
                f"  {len(paths):5}  {reason}: {_first_few(paths)}" for reason, paths in by_reason.items()
            ]
            parts.append(["Skipped files:", *lines])
        if self.failed:
            parts.append(["Failed:", *(f"  {skip.path}: {skip.reason}" for skip in self.failed)])
        return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)

    def _table(self) -> list[str]:
        heading = ["Scan", "Series", "Size", "Pixel mm", "Step mm", "Kernel", "Noise HU", "Correlation"]
        rows = [heading, *(scan.cells() for scan in self.scans)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def inspect(
    source: str | os.PathLike, *, series: int | str | None = None, scale: Scale | None = None
) -> Inspection:
    """Find the scans that `denoise` would take, and measure each. Nothing is written.

    Args:
        source: a file, or any tree of folders.
        series: take only this DICOM series.
        scale: slope and intercept to HU, for files that lack them.

    Returns:
        Its `scans` have each one's size, spacing, kernel and noise; `skipped` and `failed` say why a file is
        not used. `as_text()` and `as_json()` give what the command prints.

    Example:
        >>> [scan.noise_hu for scan in monai_psl.inspect("scans").scans]
    """
    source = user_path(source)
    found, scans = find_scans(source, series=series, scale=scale), []
    console = Console(quiet=not sys.stderr.isatty())
    for scan, outcome in each_scan(found.scans, lambda scan, _: _facts(scan), "Measuring", console):
        if isinstance(outcome, ScanError):
            found.failed.append(Skip(scan.files[0], str(outcome)))
        else:
            scans.append(outcome)
    base = source if source.is_dir() else source.parent
    skipped, failed = (
        [Skip(Path(os.path.relpath(skip.path, base)), skip.reason) for skip in skips]
        for skips in (found.skipped, found.failed)
    )
    return Inspection(scans, skipped, failed)


def _first_few(paths: list[str]) -> str:
    return ", ".join(paths[:_NAMED_FILES]) + (", ..." if len(paths) > _NAMED_FILES else "")


def _facts(scan: Scan) -> ScanFacts:
    stack = max(scan.stacks, key=len)
    middle = stack[max(len(stack) - _MEASURED_SLICES, 0) // 2 :][:_MEASURED_SLICES]
    field = measure_noise(torch.from_numpy(scan.read(middle.start, middle.stop)), scan.positions_mm[middle])
    steps_mm = np.diff(scan.positions_mm[stack]).round(4)
    return ScanFacts(
        scan.label,
        scan.format,
        scan.series_number,
        *scan.shape,
        stacks=len(scan.stacks),
        pixel_mm=scan.pixel_mm,
        step_mm=(float(steps_mm.min()), float(steps_mm.max())) if len(steps_mm) else None,
        kernel=scan.kernel,
        noise_hu=round(field.level_hu, 2),
        pixel_correlation=round(field.pixel_correlation, 3),
    )
