"""The dataset of scan handles that training and inference both start from."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torch.utils.data import Dataset

from monai_psl.console import Console
from monai_psl.denoising.cohort import report_found
from monai_psl.errors import UsageError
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
        report_found(self.found, console, self.source, self.domain)
