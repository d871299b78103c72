"""Measure what denoising did to one scan, streaming it a few slices at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from monai_psl.errors import ScanError, UsageError
from monai_psl.evaluation.evenness import EvennessTally
from monai_psl.evaluation.fidelity import SOFT_TISSUE_WINDOW_HU
from monai_psl.evaluation.regions import (
    ROI_PX,
    Roi,
    find_background_rois,
    find_flat_rois,
    find_small_rois,
    smooth,
)
from monai_psl.evaluation.resolution import (
    LOCATING_BLUR_PX,
    Edges,
    find_edges,
    find_soft_tissue_edges,
    mean_pixel_mm,
)
from monai_psl.evaluation.tallies import (
    EdgeTally,
    FidelityTally,
    FillTally,
    Images,
    NoiseTally,
    ShiftTally,
    Summary,
    TexturedNoiseTally,
)
from monai_psl.io import Scan
from monai_psl.noise.fills import find_fills

SLAB_PIXELS = 8 * 512**2
MIN_REGION_PX = 8
EDGE_FINDERS: dict[str, Callable[..., Edges]] = {
    "high_contrast": find_edges,
    "soft_tissue": find_soft_tissue_edges,
}


@dataclass(frozen=True)
class Settings:
    """What the user may choose. Regions are by slice index; where none are given they are found."""

    window_hu: tuple[float, float] = SOFT_TISSUE_WINDOW_HU
    flat: dict[int, list[Roi]] = field(default_factory=dict)
    background: dict[int, list[Roi]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not -np.inf < self.window_hu[0] < self.window_hu[1] < np.inf:
            raise UsageError("Give the window as its lowest and then its highest HU, such as -160 240.")

    @classmethod
    def of(
        cls,
        window_hu: Sequence[float],
        flat: Sequence[Sequence[int]] = (),
        background: Sequence[Sequence[int]] = (),
        region_px: int = ROI_PX,
    ) -> "Settings":
        """From the centres of regions as users give them: slice, row and column, counted from 1."""
        if region_px < MIN_REGION_PX:
            raise UsageError(f"A region's side must be at least {MIN_REGION_PX} pixels.")
        if np.shape(window_hu) != (2,) or any(np.shape(centre) != (3,) for centre in [*flat, *background]):
            raise UsageError("Give the window as (low, high), and regions as a list of (slice, row, column).")

        def by_slice(centres: Sequence[Sequence[int]]) -> dict[int, list[Roi]]:
            rois: dict[int, list[Roi]] = {}
            back = 1 + region_px // 2
            for number, row, column in centres:
                rois.setdefault(round(number) - 1, []).append(
                    Roi(round(row) - back, round(column) - back, region_px)
                )
            return rois

        return cls((float(window_hu[0]), float(window_hu[1])), by_slice(flat), by_slice(background))

    def check_regions(self, shape: tuple[int, int, int]) -> None:
        for index, rois in [*self.flat.items(), *self.background.items()]:
            for roi in rois:
                last = (index, roi.row + roi.size_px - 1, roi.column + roi.size_px - 1)
                if min(index, roi.row, roi.column) < 0 or np.greater_equal(last, shape).any():
                    raise UsageError(
                        f"A region on slice {index + 1} is outside the scan, which has {shape[0]} slices "
                        f"of {shape[1]} rows and {shape[2]} columns. Move it, or make it smaller."
                    )


class Assessment:
    """The measures of one scan. Regions are chosen on the input, and the same ones measured in every image.

    Args:
        scans: "input", "denoised" and optionally "reference", all of one shape.
        on_slices: called with the number of slices just finished.
    """

    def __init__(
        self, scans: dict[str, Scan], settings: Settings, on_slices: Callable[[int], object] = int
    ) -> None:
        source = scans["input"]
        settings.check_regions(source.shape)
        slices, rows, columns = source.shape
        self.scans, self.settings = scans, settings
        self._in_soft_tissue = NoiseTally(slices, source.pixel_mm)
        self._elsewhere = TexturedNoiseTally(slices, source.pixel_mm)
        self.evenness = EvennessTally()
        self.shift = ShiftTally()
        self.edges = {name: EdgeTally(slices, mean_pixel_mm(source.pixel_mm)) for name in EDGE_FINDERS}
        self.fidelity = FidelityTally(settings.window_hu) if "reference" in scans else None
        self.fill = FillTally()
        self.lost_pixels = 0
        step = max(SLAB_PIXELS // (rows * columns), 1)
        for start in range(0, slices, step):
            self._add_slab(start, min(start + step, slices))
            on_slices(min(step, slices - start))

    @property
    def noise(self) -> NoiseTally:
        """That of flat soft tissue, unless only other tissue has flat regions."""
        return max(self._in_soft_tissue, self._elsewhere, key=lambda tally: tally.regions > 0)

    def summary(self) -> Summary:
        """The scan's entry in `metrics.json`. It names no file and no patient."""
        source = self.scans["input"]
        tissue = "other tissue" if self.noise is self._elsewhere else "soft tissue"
        return {
            "shape": list(source.shape),
            "pixel_mm": list(source.pixel_mm),
            **(self.fidelity.summary() if self.fidelity else {}),
            **self.noise.summary(),
            "noise_measured_in": "your regions" if self.settings.flat else tissue,
            "evenness": self.evenness.summary(),
            **self.shift.summary(),
            "edges": {name: tally.summary(self.noise.input_hu) for name, tally in self.edges.items()},
            "fill": vars(self.fill),
            "lost_pixels": self.lost_pixels,
        }

    def _add_slab(self, start: int, stop: int) -> None:
        slabs = {name: scan.read(start, stop) for name, scan in self.scans.items()}
        self.lost_pixels += int((np.isnan(slabs["denoised"]) & ~np.isnan(slabs["input"])).sum())
        # A pixel that any image lacks is left out of all, so that they are measured alike.
        missing = np.logical_or.reduce([np.isnan(slab) for slab in slabs.values()])
        slabs = {name: np.where(missing, np.float32(np.nan), slab) for name, slab in slabs.items()}
        if self.fidelity:
            self.fidelity.add(slabs)
        # A fill has no noise, and the edge of a mask is no anatomy.
        fills = find_fills(slabs["input"]) & ~missing
        self.fill.add(slabs, fills)
        for slab in slabs.values():
            slab[fills] = np.nan
        for offset in range(stop - start):
            self._add_slice(start + offset, {name: slab[offset] for name, slab in slabs.items()})

    def _add_slice(self, index: int, images: Images) -> None:
        image, settings = images["input"], self.settings
        smoothed = smooth(image)
        flat = (
            _given(settings.flat, index, image) if settings.flat else find_flat_rois(image, smoothed=smoothed)
        )
        background = (
            _given(settings.background, index, image)
            if settings.background
            else find_background_rois(image, smoothed)
        )
        self._in_soft_tissue.add(index, images, flat, background)
        if not (settings.flat or self._in_soft_tissue.regions):
            self._elsewhere.add(index, images, find_small_rois(image, smoothed), [])
        self.evenness.add(index, images, smoothed)
        self.shift.add(images, smoothed)
        blurred = {role: smooth(images[role], LOCATING_BLUR_PX) for role in ("input", "denoised")}
        for name, find in EDGE_FINDERS.items():
            self.edges[name].add(
                index, images, *(find(images[role], smoothed=blurred[role]) for role in blurred)
            )


def _given(by_slice: dict[int, list[Roi]], index: int, image: np.ndarray) -> list[Roi]:
    rois = by_slice.get(index, [])
    if any(np.isnan(roi.cut(image)).any() for roi in rois):
        raise ScanError("A region that you gave touches the scan's padding. Move it into the body.")
    return rois
