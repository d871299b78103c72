"""The part of writing that differs between formats."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from monai_psl.io.derivation import Mark, Record


class Sink(ABC):
    """Takes a scan's slices in order. Making one touches no file.

    Attributes:
        targets: The output files, each of which carries the mark.
        sidecars: Further files that hold only voxels.
    """

    targets: list[Path]
    sidecars: tuple[Path, ...] = ()

    @abstractmethod
    def inspect(self, path: Path) -> tuple[Mark | None, bool]:
        """The mark in an existing file of this format, and whether the file has its full length."""

    @abstractmethod
    def open(self, drafts: list[Path], record: Record) -> AbstractContextManager[None]:
        """Write to `drafts`: one for each target, then one for each sidecar."""

    @abstractmethod
    def put(self, index: int, values: np.ndarray) -> None:
        """Take one slice: stored as the source stores it, or float32 if it is uncertainty."""
