"""A whole run over files: find the scans, take this process's share, denoise it and report."""

import difflib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from monai_psl.console import Console
from monai_psl.denoising.batch import denoise_each
from monai_psl.denoising.model import LoadedModel
from monai_psl.denoising.summary import ScanResult, ScansFailed, Summary
from monai_psl.errors import PslError, UsageError
from monai_psl.io import Destination, Discovery, Scan, find_scans
from monai_psl.io.scan import Domain
from monai_psl.options import convert_option


@dataclass(kw_only=True)
class Cohort:
    """The options of a run over files, named as in the bundles. docs/bundles.md explains each."""

    dataset_dir: Path | Sequence[Scan] | None = None
    output_dir: Path | None = None
    series: int | None = None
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
    def from_options(cls, **options: Any) -> "Cohort":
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
        return Destination(self.output_dir, self.format, self.overwrite, self.keep_private)

    def find(self, domain: Domain) -> Discovery:
        if self.dataset_dir is None:
            raise UsageError("No input was given. Name the scans with --dataset_dir.")
        if isinstance(self.dataset_dir, Sequence):
            return Discovery(list(self.dataset_dir))
        return find_scans(self.dataset_dir, domain=domain, series=self.series, scale=self.scale)

    def denoise(self, model: LoadedModel, found: Discovery | None = None) -> Summary:
        """Raises `ScansFailed`, at the end, unless every scan is written."""
        return self.conclude(Summary(list(self.rows(model, found))))

    def rows(self, model: LoadedModel, found: Discovery | None = None) -> Iterator[ScanResult]:
        """Each scan is begun only when its row is asked for."""
        destination, domain = self.destination, model.spec.domain
        rank = int(os.environ.get("RANK", 0)) if self.distributed else 0
        world_size = int(os.environ.get("WORLD_SIZE", 1)) if self.distributed else 1
        found = found or self.find(domain)
        report_found(found, Console(self.quiet or rank > 0), self.dataset_dir, domain)
        if rank == 0:
            yield from (ScanResult(str(skip.path), "skipped", message=skip.reason) for skip in found.skipped)
            yield from (ScanResult(str(skip.path), "failed", message=skip.reason) for skip in found.failed)
        scans = _share(found.scans, rank, world_size)
        yield from denoise_each(
            scans, destination, model, uncertainty=self.uncertainty, console=Console(self.quiet)
        )

    def conclude(self, summary: Summary) -> Summary:
        if summary.failed:
            raise ScansFailed(summary)
        Console(self.quiet).say(f"{summary}. The output is in {self.output_dir}.")
        return summary


def report_found(found: Discovery, console: Console, source: object, domain: Domain) -> None:
    """Say what was left out and why. It is an error if nothing is left."""
    failed = [f"Failed: {skip.path}: {skip.reason}" for skip in found.failed]
    examples = {skip.reason: skip.path for skip in reversed(found.skipped)}
    skipped = [
        f"Skipped {examples[reason]}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
        for reason, count in found.skip_counts().items()
    ]
    if not found.scans:
        wanted = "CT scan (DICOM or NIfTI)" if domain == "hu" else "grey-level image"
        raise PslError("\n".join([f"Found no usable {wanted} in {source}.", *failed, *skipped]))
    for line in skipped:
        console.say(line)
    for line in failed:
        console.warn(line)


def _share(scans: Sequence[Scan], rank: int, world_size: int) -> list[Scan]:
    """This process's scans. Every process works out the same split, so they need not talk."""
    slices, mine = [0] * world_size, []
    for scan in scans:
        least_busy = slices.index(min(slices))
        slices[least_busy] += scan.shape[0]
        if least_busy == rank:
            mine.append(scan)
    return mine
