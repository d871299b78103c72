"""A whole run over files: find the scans, take this process's share, denoise it and report."""

from __future__ import annotations

import difflib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

from monai_psl.console import Console, counted
from monai_psl.denoising.batch import denoise_each
from monai_psl.denoising.model import LoadedModel
from monai_psl.denoising.summary import ScanResult, ScansFailed, Status, Summary
from monai_psl.denoising.table import Table
from monai_psl.errors import PslError, UsageError
from monai_psl.io import Destination, Discovery, Scan, Shard, Skip, find_scans
from monai_psl.io.scan import Domain
from monai_psl.io.suffixes import format_by_name
from monai_psl.options import convert_option

# Above the noise of a routine abdomen.
_MUCH_NOISE_HU = 20.0
_TABLE_EVERY_S = 60.0
_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".json")


@dataclass(kw_only=True)
class Cohort:
    """The options of a run over files, named as in the bundles. docs/bundles.md explains each."""

    dataset_dir: Path | Sequence[Path] | Sequence[Scan] | None = None
    list: Path | None = None
    output_dir: Path | None = None
    table: Path | None = None
    shard: Shard | None = None
    series: int | str | None = None
    scale: tuple[float, float] | None = None
    format: Literal["nifti"] | None = None
    uncertainty: bool = False
    keep_private: bool = False
    overwrite: bool = False
    distributed: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            setattr(
                self, option.name, option.default if value is None else convert_option(option.name, value)
            )

    @classmethod
    def from_options(cls, **options: Any) -> Cohort:
        """As the constructor, but with a user's message for a misspelt option."""
        known = [field.name for field in fields(cls)]
        for name in options.keys() - known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/bundles.md lists the options."
            raise UsageError(f"There is no option '{name}'. {hint}")
        return cls(**options)

    @property
    def destination(self) -> Destination:
        if self.output_dir is None:
            raise UsageError("No output was given. Name a folder with --output_dir.")
        if self.output_dir.is_file() and not format_by_name(self.output_dir):
            raise UsageError(f"{self.output_dir} is a file. Give a folder for the output.")
        return Destination(self.output_dir, self.format, self.overwrite, self.keep_private)

    def find(self, domain: Domain) -> Discovery:
        """This process's share of the scans."""
        if not self.dataset_dir and self.list is None:
            raise UsageError(
                "No input was given. Name the scans (in a bundle, with --dataset_dir), or a --list."
            )
        inputs: Any = self.dataset_dir or ()
        if isinstance(inputs, Sequence) and inputs and isinstance(inputs[0], Scan):
            mine = [*compress(inputs, (self._share() or Shard()).takes([scan.shape[0] for scan in inputs]))]
            return Discovery(mine, elsewhere=len(inputs) - len(mine))
        with Console(self.quiet).counter() as progress:
            return find_scans(
                inputs,
                list_file=self.list,
                shard=self._share(),
                domain=domain,
                series=self.series,
                scale=self.scale,
                progress=progress,
            )

    def denoise(self, model: LoadedModel) -> Summary:
        """Raises `ScansFailed`, at the end, unless every scan is written."""
        return self.conclude(Summary([*self.rows(model)]), model)

    def rows(self, model: LoadedModel, found: Discovery | None = None) -> Iterator[ScanResult]:
        """Each scan is begun only when its row is asked for. However the run ends, the table is written."""
        destination, table, console = self.destination, self._open_table(), Console(self.quiet)
        found = found or self.find(model.spec.domain)
        shard = str(self._share() or "")
        rows = [*_left_out(found.skipped, "skipped", shard), *_left_out(found.failed, "failed", shard)]
        each = denoise_each(
            found.scans, destination, model, uncertainty=self.uncertainty, console=console, table=table
        )
        left, due_s = len(found.scans), time.monotonic() + _TABLE_EVERY_S
        if table:
            table.write(rows, shard, finished=False)  # a table that cannot be written should fail now
        try:
            yield from rows
            report_found(found, console, self._named_inputs(), model.spec.domain)
            for row in each:
                rows.append(replace(row, shard=shard))
                left -= 1
                if table and time.monotonic() > due_s:  # in case of a kill
                    table.write(rows, shard, finished=False)
                    due_s = time.monotonic() + _TABLE_EVERY_S
                yield rows[-1]
        finally:
            if table:
                # A search that found nothing, as on a disk that is not mounted, must not empty the table.
                table.write(rows, shard, finished=not left and bool(found.scans or found.elsewhere))

    def conclude(self, summary: Summary, model: LoadedModel) -> Summary:
        """Say how the run went. Raises `ScansFailed` if a scan did."""
        console = Console(self.quiet)
        noisy_hu = [row.noise_after_hu or 0 for row in summary.rows if row.status == "denoised"]
        noisy_hu = [noise_hu for noise_hu in noisy_hu if noise_hu > _MUCH_NOISE_HU]
        if noisy_hu and model.level.noise_hu is None and model.level.strength != 1:
            console.say(
                f"Up to {max(noisy_hu):.0f} HU of noise is left in {counted(len(noisy_hu), 'scan')}. "
                "To remove more, give a level such as --noise 15, a higher --dose-gain or --strength 1, "
                "with another output or --overwrite."
            )
        if summary.failed:
            raise ScansFailed(summary)
        console.say(f"{summary}. The output is in {self.output_dir}.")
        return summary

    def _share(self) -> Shard | None:
        if not self.distributed:
            return self.shard
        rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        return (self.shard or Shard()).split(rank, world_size)

    def _open_table(self) -> Table | None:
        if self.table is None:
            return None
        if self.list is not None and self.table.resolve() == self.list.resolve():
            raise UsageError(f"{self.table} is the list, which is never overwritten. Name another table.")
        return Table(self.table, overwrite=self.overwrite)

    def _named_inputs(self) -> str:
        inputs = self.dataset_dir if isinstance(self.dataset_dir, Sequence) else [self.dataset_dir]
        names = [*inputs[:3], "..." if len(inputs) > 3 else None, self.list]
        return ", ".join(str(name) for name in names if name)


def _left_out(skips: Sequence[Skip], status: Status, shard: str) -> Iterator[ScanResult]:
    for skip in skips:
        yield ScanResult(
            label=str(skip.path), input=str(skip.path), status=status, message=skip.reason, shard=shard
        )


def report_found(found: Discovery, console: Console, source: object, domain: Domain) -> None:
    """Say what was left out and why. It is an error if nothing is left."""
    failed = [f"Failed: {skip.path}: {skip.reason}" for skip in found.failed]
    examples = {skip.reason: skip.path for skip in reversed(found.skipped)}
    skipped = [
        f"Skipped {examples[reason]}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
        for reason, count in found.skip_counts().items()
    ]
    if not found.scans and not found.elsewhere:
        wanted = "CT scan (DICOM or NIfTI)" if domain == "hu" else "grey-level image"
        is_list = not failed and str(source).lower().endswith(_LIST_SUFFIXES)
        hint = " Give a list of scans to denoise with --list." if is_list else ""
        raise PslError("\n".join([f"Found no usable {wanted} in {source}.{hint}", *failed, *skipped]))
    for line in skipped:
        console.say(line)
    for line in failed:
        console.warn(line)
