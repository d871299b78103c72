"""Tell a slice of a phantom from one of a patient, and a uniform slice from one with objects in it."""

import numpy as np
from scipy import ndimage

from monai_psl.evaluation.regions import erode, smooth
from monai_psl.noise.fills import find_fills

AIR_HU, SOLID_HU = -1000.0, -500.0
# Slices are searched on a grid of about this side, so sizes in its pixels suit any field of view.
GRID_PX = 256
MIN_BODY_PX = 1000
EDGE_PX = 4
# Detail between these two blurs is structure, as far as noise does not explain it.
DETAIL_BLURS_PX = (1.5, 4.0)
MAX_TEXTURE = 0.33
SAME_MATERIAL_HU = 30.0
MAX_OUTLINE_ERROR_PX = 0.3
# The outer part of a uniform module may be a shell or a housing of another plastic.
RIM_SHARE = 0.35


def grid_factor(shape: tuple[int, ...]) -> int:
    return max(1, min(round(max(shape) / GRID_PX), min(shape)))


def on_grid(image: np.ndarray) -> np.ndarray:
    """The means of blocks of ``grid_factor`` pixels, with air for padding."""
    factor = grid_factor(image.shape)
    rows, columns = (size // factor * factor for size in image.shape)
    strips = image[:rows, :columns].reshape(-1, factor, columns).mean(axis=1)
    return np.nan_to_num(strips.reshape(len(strips), -1, factor).mean(axis=2), nan=AIR_HU)


class Body:
    """What one slice holds, on the search grid."""

    def __init__(self, image: np.ndarray) -> None:
        # A mask's fill would pass for the most uniform of materials.
        self._grid = on_grid(np.where(find_fills(image), np.nan, image))
        self._smoothed = smooth(self._grid, DETAIL_BLURS_PX[0])
        # Eroding parts a phantom from the couch, and leaves out the slopes of its edges.
        self._solid = erode(self._smoothed > SOLID_HU, EDGE_PX)
        parts, count = ndimage.label(self._solid)
        self._main = parts == (1 + np.bincount(parts.ravel())[1:].argmax() if count else -1)
        self._filled = ndimage.binary_fill_holes(self._main)

    @property
    def one_material_share(self) -> float:
        """How much of what is solid has its median value."""
        solid_hu = self._smoothed[self._solid]
        return (
            float(np.mean(np.abs(solid_hu - np.median(solid_hu)) < SAME_MATERIAL_HU))
            if solid_hu.size
            else 0.0
        )

    def is_machined(self) -> bool:
        """Whether it is an exact ellipse with much of one material, or is nearly all one without texture."""
        if self._main.sum() < MIN_BODY_PX or (share := self.one_material_share) < 0.4:
            return False
        if self._outline_error_px() < MAX_OUTLINE_ERROR_PX:
            return True
        detail_hu, noise_hu = self._detail_hu(self._main)
        return bool(share > 0.85 and np.median(detail_hu) <= MAX_TEXTURE * noise_hu)

    def uniform_core(self) -> np.ndarray | None:
        """The body without its rim, if nothing but noise and shading shows there."""
        if self._main.sum() < MIN_BODY_PX:
            return None
        depth_px = ndimage.distance_transform_edt(np.pad(self._filled, 1))[1:-1, 1:-1]
        core = depth_px > RIM_SHARE * depth_px.max()
        detail_hu, noise_hu = self._detail_hu(core)
        return core if detail_hu.max() <= max(10 * np.median(detail_hu), 1.5 * noise_hu, 1.0) else None

    def _detail_hu(self, where: np.ndarray) -> tuple[np.ndarray, float]:
        """The size of the detail at each pixel, and the typical size of the finer noise."""
        sums, counts = (smooth(where * values, DETAIL_BLURS_PX[1])[where] for values in (self._smoothed, 1.0))
        noise_hu = float(np.median(np.abs(self._grid - self._smoothed)[where]))
        return np.abs(self._smoothed[where] - sums / counts), noise_hu

    def _outline_error_px(self) -> float:
        """The mean distance of the outline from the ellipse that has the body's moments."""
        body = ~erode(~self._filled, EDGE_PX)
        points = np.argwhere(body)
        offsets = np.moveaxis(np.indices(body.shape), 0, -1) - points.mean(axis=0)
        ellipse = (offsets @ np.linalg.pinv(np.cov(points.T)) * offsets).sum(axis=-1) <= 4
        return float((ellipse != body).sum() / np.sqrt(4 * np.pi * len(points)))
