"""Measure what denoising did to one scan, streaming it a few slices at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from monai_psl.errors import ScanError, UsageError
from monai_psl.evaluation.fidelity import SOFT_TISSUE_WINDOW_HU
from monai_psl.evaluation.regions import Roi, find_background_rois, find_flat_rois
from monai_psl.evaluation.resolution import Edges, find_edges, find_soft_tissue_edges, mean_pixel_mm
from monai_psl.evaluation.tallies import EdgeTally, FidelityTally, Images, NoiseTally, ShiftTally, Summary
from monai_psl.io import Scan

SLAB_PIXELS = 8 * 512**2
EDGE_FINDERS: dict[str, Callable[[np.ndarray], Edges]] = {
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
        self.noise = NoiseTally(slices, source.pixel_mm)
        self.shift = ShiftTally()
        self.edges = {name: EdgeTally(slices, mean_pixel_mm(source.pixel_mm)) for name in EDGE_FINDERS}
        self.fidelity = FidelityTally(settings.window_hu) if "reference" in scans else None
        self.lost_pixels = 0
        step = max(SLAB_PIXELS // (rows * columns), 1)
        for start in range(0, slices, step):
            self._add_slab(start, min(start + step, slices))
            on_slices(min(step, slices - start))

    def flat_rois(self, index: int, image: np.ndarray) -> list[Roi]:
        given = self.settings.flat
        return _clear_of_padding(given.get(index, []), image) if given else find_flat_rois(image)

    def summary(self) -> Summary:
        """The scan's entry in `metrics.json`. It names no file and no patient."""
        source = self.scans["input"]
        return {
            "shape": list(source.shape),
            "pixel_mm": list(source.pixel_mm),
            **(self.fidelity.summary() if self.fidelity else {}),
            **self.noise.summary(),
            **self.shift.summary(),
            "edges": {name: tally.summary(self.noise.input_hu) for name, tally in self.edges.items()},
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
        for offset in range(stop - start):
            self._add_slice(start + offset, {name: slab[offset] for name, slab in slabs.items()})

    def _add_slice(self, index: int, images: Images) -> None:
        image, given = images["input"], self.settings.background
        background = _clear_of_padding(given.get(index, []), image) if given else find_background_rois(image)
        self.noise.add(index, images, self.flat_rois(index, image), background)
        self.shift.add(images)
        for name, find in EDGE_FINDERS.items():
            self.edges[name].add(index, images, find(image))


def _clear_of_padding(rois: list[Roi], image: np.ndarray) -> list[Roi]:
    if any(np.isnan(roi.cut(image)).any() for roi in rois):
        raise ScanError("A region that you gave touches the scan's padding. Move it into the body.")
    return rois
