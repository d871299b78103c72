"""The scans of one training, and the parts of them that are held out."""

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from monai_psl.console import Console, counted
from monai_psl.data.patch_source import PatchSource
from monai_psl.data.simulated import simulated_scans
from monai_psl.denoising.cohort import Cohort, report_found
from monai_psl.denoising.slabs import Slab
from monai_psl.denoising.survey import Survey, survey_scan
from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io import Scan
from monai_psl.io.pairing import Counterparts
from monai_psl.noise import CELL_PX

Source = Path | list[Path] | Sequence[Scan]

#: The same tile of this many consecutive slices counts as one.
TILE_SLICES = 4
_VALIDATION_PIXELS, _VALIDATION_SLICES = 8 * 512 * 512, 16
_TILES_FOR_EACH_HELD = 4


class TrainingScans:
    """Noisy scans, found from their headers on first use.

    Up to 16 slices, spread evenly over the data, serve for validation. They are held out whole if there are
    four times as many in all, and otherwise a quarter of their tiles is.

    Args:
        source: a file or a tree of folders; scans that are open already; or None for simulated ones.
        reference: the same scans at full dose, laid out alike.
        series, scale: as for `monai_psl.denoise`.
    """

    def __init__(
        self,
        source: Source | None,
        *,
        reference: Source | None = None,
        series: int | str | None = None,
        scale: tuple[float, float] | None = None,
        quiet: bool = False,
    ) -> None:
        if source is None and reference is not None:
            raise UsageError("References need the low-dose scans that they belong to. Name those too.")
        self.source, self.reference, self.series, self.scale = source, reference, series, scale
        self.console = Console(quiet)
        self._reported: set[str] = set()
        self._surveys: dict[Scan, Survey] = {}

    def __str__(self) -> str:
        """A few words that name no patient and no path."""
        if self.source is None:
            return "SIMULATED scans, because no input was given"
        slices = counted(sum(scan.shape[0] for scan in self.scans), "slice")
        paired = "" if self.reference is None else ", with references"
        return f"{slices} of {counted(len(self.scans), 'scan')}{paired}"

    @cached_property
    def scans(self) -> list[Scan]:
        return simulated_scans() if self.source is None else self._find(self.source)

    @cached_property
    def references(self) -> dict[Scan, Scan]:
        """Each scan's full-dose counterpart. One that lacks it is an error before any time is spent."""
        if self.reference is None:
            return {}
        counterparts, found = Counterparts(self._find(self.reference), "reference"), {}
        for scan in self.scans:
            try:
                with closing(scan):
                    found[scan] = counterparts.of(scan)
            except ScanError as error:
                raise PslError(f"{scan.label}: {error}.") from error
        return found

    @cached_property
    def validation_slices(self) -> dict[Scan, list[int]]:
        ends = np.cumsum([scan.shape[0] for scan in self.scans])
        largest_px = max(scan.shape[1] * scan.shape[2] for scan in self.scans)
        count = min(ends[-1], _VALIDATION_SLICES, max(1, _VALIDATION_PIXELS // largest_px))
        chosen: dict[Scan, list[int]] = {}
        for place in (2 * np.arange(count) + 1) * ends[-1] // (2 * count):
            which = int(np.searchsorted(ends, place, side="right"))
            scan = self.scans[which]
            chosen.setdefault(scan, []).append(int(place - ends[which] + scan.shape[0]))
        return chosen

    def read(self, slab: Slab, context: int, *, held_out: bool) -> PatchSource | None:
        """The slab, in which only training or only held-out pixels count; None if it has none."""
        reference = self.references.get(slab.scan)
        try:
            if slab.scan not in self._surveys:
                self._surveys[slab.scan] = survey_scan(slab.scan)
            source = PatchSource.read(slab, context, self._surveys[slab.scan], reference)
        except ScanError as error:
            if (message := f"Leaving out part of {slab.scan.label}: {error}") not in self._reported:
                self._reported.add(message)
                self.console.warn(message)
            return None
        finally:
            slab.scan.close()
            if reference is not None:
                reference.close()
        source = source.only(self._held_cells(slab, source) == held_out)
        return source if source.total_weight > 0 else None

    def _held_cells(self, slab: Slab, source: PatchSource) -> Tensor:
        chosen = self.validation_slices.get(slab.scan, ())
        held = torch.tensor([index in chosen for index in slab.slices])[:, None, None]
        if self._holds_whole_slices:
            return held
        tile_cells = tile_px(source.image.shape[1:]) // CELL_PX
        down, across = (torch.arange(cells) // tile_cells for cells in source.weight.shape[1:])
        # Neighbouring slices share noise, so they hold out the same tiles.
        along = torch.tensor(slab.slices)[:, None, None] // TILE_SLICES
        return held & ((along + 2 * down[:, None] + across) % _TILES_FOR_EACH_HELD == 1)

    @cached_property
    def _holds_whole_slices(self) -> bool:
        chosen = sum(map(len, self.validation_slices.values()))
        return sum(scan.shape[0] for scan in self.scans) >= _TILES_FOR_EACH_HELD * chosen

    def _find(self, source: Source) -> list[Scan]:
        found = Cohort(
            dataset_dir=source, series=self.series, scale=self.scale, quiet=self.console.quiet
        ).find("hu")
        report_found(found, self.console, source, "hu")
        return found.scans


def tile_px(size: Sequence[int]) -> int:
    """The side of the squares that validation holds out and scores. Small slices need small ones."""
    return CELL_PX * (2 if min(size) >= 256 else 1)


def nothing_to_learn() -> PslError:
    return PslError(
        "There is nothing to learn from: no noise could be measured in these scans, or they are too "
        "small. Check them with `monai-psl inspect`."
    )
