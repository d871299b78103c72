"""Whether denoising is even: the share of fine grain that each tile of flat tissue lost."""

from dataclasses import dataclass

import numpy as np

from monai_psl.evaluation.regions import FAT_HU, SOFT_TISSUE_HU, box_statistics, is_flat, smooth
from monai_psl.evaluation.tallies import Images, Summary

TILE_PX = 16
# Grain is what this blur takes away. Anatomy has little so fine, even in a quiet scan.
GRAIN_BLUR_PX = 1.0
MIN_GRAIN_HU = 0.3
MIN_TILES = 40
PERCENTILES = (5, 50, 95)


@dataclass(frozen=True)
class Tiles:
    """The flat tiles of one slice: first row and column `[N, 2]`, and grain before and after `[N, 2]`."""

    corners_px: np.ndarray
    grain_hu: np.ndarray

    @property
    def removed(self) -> np.ndarray:
        return 1 - self.grain_hu[:, 1] / self.grain_hu[:, 0]


class EvennessTally:
    """Tiles are pooled over the slices, so a slab that was passed over shows as a patch does."""

    def __init__(self) -> None:
        self.by_slice: dict[int, Tiles] = {}

    def add(self, index: int, images: Images, smoothed: np.ndarray) -> None:
        if min(smoothed.shape) < TILE_PX:
            return
        grains = (
            np.abs(images[name] - smooth(images[name], GRAIN_BLUR_PX)) for name in ("input", "denoised")
        )
        grain_hu = np.stack([box_statistics(grain, TILE_PX, TILE_PX)[0] for grain in grains], axis=-1)
        mean_hu, structure_hu = box_statistics(smoothed, TILE_PX, TILE_PX)
        chosen = is_flat(structure_hu, box_statistics(images["input"], TILE_PX, TILE_PX)[1])
        chosen &= (mean_hu >= FAT_HU[0]) & (mean_hu <= SOFT_TISSUE_HU[1]) & (grain_hu[..., 0] >= MIN_GRAIN_HU)
        if chosen.any():
            corners_px = (TILE_PX * np.argwhere(chosen)).astype(np.int16)
            self.by_slice[index] = Tiles(corners_px, grain_hu[chosen].astype(np.float32))

    @property
    def removed(self) -> np.ndarray:
        return np.concatenate([tiles.removed for tiles in self.by_slice.values()])

    def summary(self) -> Summary | None:
        if sum(len(tiles.grain_hu) for tiles in self.by_slice.values()) < MIN_TILES:
            return None
        least, median, most = map(float, np.percentile(self.removed, PERCENTILES))
        grain_hu = np.concatenate([tiles.grain_hu for tiles in self.by_slice.values()])
        quiet_hu, noisy_hu = np.percentile(grain_hu, PERCENTILES[::2], axis=0)
        before, after = map(float, noisy_hu / np.maximum(quiet_hu, 1e-3))
        return {
            "tiles": len(grain_hu),
            "least_removed": least,
            "median_removed": median,
            "most_removed": most,
            "grain_spread": {"input": before, "denoised": after},
        }
