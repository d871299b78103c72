"""The dataset of scan handles that training and inference both start from."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torch.utils.data import Dataset

from monai_psl.engines.console import Console
from monai_psl.errors import PslError, UsageError
from monai_psl.io import Discovery, Scan, find_scans
from monai_psl.io.scan import Domain


class ScanDataset(Dataset):
    """The scans under a path, found from their headers on first use. No pixels are read.

    Args:
        source: a file or a tree of folders; or scans that are open already.
        domain: "hu" for CT, or "grey" for grey-level images.
        series: keep only this DICOM series number.
        scale: slope and intercept to HU, for files that lack them.
    """

    def __init__(
        self,
        source: Path | Sequence[Scan] | None,
        *,
        domain: Domain = "hu",
        series: int | None = None,
        scale: tuple[float, float] | None = None,
    ) -> None:
        self.source, self.domain, self.series, self.scale = source, domain, series, scale

    @cached_property
    def found(self) -> Discovery:
        if self.source is None:
            raise UsageError("No input was given. Name the scans with --dataset_dir.")
        if isinstance(self.source, Sequence):
            return Discovery(list(self.source), [], [])
        return find_scans(self.source, domain=self.domain, series=self.series, scale=self.scale)

    def __len__(self) -> int:
        return len(self.found.scans)

    def __getitem__(self, index: int) -> Scan:
        return self.found.scans[index]

    def report(self, console: Console) -> None:
        """Say what was left out and why. It is an error if nothing is left."""
        found = self.found
        failed = [f"Failed: {skip.path}: {skip.reason}" for skip in found.failed]
        examples = {skip.reason: skip.path for skip in reversed(found.skipped)}
        skipped = [
            f"Skipped {examples[reason]}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
            for reason, count in found.skip_counts().items()
        ]
        if not found.scans:
            wanted = "CT scan (DICOM or NIfTI)" if self.domain == "hu" else "grey-level image"
            raise PslError("\n".join([f"Found no usable {wanted} in {self.source}.", *failed, *skipped]))
        for line in skipped:
            console.say(line)
        for line in failed:
            console.warn(line)
