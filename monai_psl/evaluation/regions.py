"""Find the regions that a physicist would draw: flat soft tissue, flat fat, and classes of tissue."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

ROI_PX = 24
SOFT_TISSUE_HU = (-30.0, 300.0)
FAT_HU = (-150.0, -50.0)
TISSUES_HU = {
    "air": (-np.inf, -950.0),
    "lung": (-950.0, -500.0),
    "fat": FAT_HU,
    "soft tissue": SOFT_TISSUE_HU,
    "bone": (300.0, np.inf),
}
SMOOTHING_PX = 2.0
MAX_ROIS = 6
# How much variation smoothing may leave in a flat square, by how much it had: (before, after) in HU.
# Smoothing leaves most of any anatomy. Of noise it leaves two thirds in a head scan, with its soft kernel
# and small pixels, but under half in the noisier scans of the body.
FLAT_LIMITS_HU = np.array([(4, 3), (12, 8), (17, 8), (110, 50)])


@dataclass(frozen=True)
class Roi:
    """A square region of one slice, by its first row and column."""

    row: int
    column: int
    size_px: int = ROI_PX

    def cut(self, image: np.ndarray) -> np.ndarray:
        return image[..., self.row : self.row + self.size_px, self.column : self.column + self.size_px]


def smooth(image: np.ndarray, sigma_px: float = SMOOTHING_PX) -> np.ndarray:
    """A Gaussian blur. NaN spreads by the kernel's reach, which keeps regions clear of padding."""
    return ndimage.gaussian_filter(image, sigma_px, output=np.float32, mode="mirror", truncate=3.0)


def erode(mask: np.ndarray, reach_px: int) -> np.ndarray:
    """The pixels with nothing unset within a square of this reach. SciPy's erosion is far slower."""
    eroded = mask.copy()
    for view in (eroded, eroded.T):
        for _ in range(reach_px):
            view[1:] &= view[:-1]
            view[:-1] &= view[1:]
    return eroded


def is_flat(structure_hu: np.ndarray, total_hu: np.ndarray) -> np.ndarray:
    """Which squares hold no anatomy, from their standard deviations after smoothing and before."""
    return structure_hu <= np.interp(total_hu, FLAT_LIMITS_HU[:, 0], FLAT_LIMITS_HU[:, 1])


def find_flat_rois(
    image: np.ndarray,
    tissue_hu: tuple[float, float] = SOFT_TISSUE_HU,
    size_px: int = ROI_PX,
    smoothed: np.ndarray | None = None,
) -> list[Roi]:
    """The flattest squares of a slice whose mean lies in ``tissue_hu``: up to six, not overlapping.

    Flatness is the standard deviation left in ``smooth(image)``, which a caller that has it may pass.
    A slice with no flat tissue gives none.
    """
    step_px = max(size_px // 4, 1)
    if min(image.shape) < size_px:
        return []
    mean, structure = box_statistics(smooth(image) if smoothed is None else smoothed, size_px, step_px)
    _, total = box_statistics(image, size_px, step_px)
    flat = is_flat(structure, total)
    score = np.where(flat & (mean >= tissue_hu[0]) & (mean <= tissue_hu[1]), structure, np.inf)
    limit = 1.5 * score.min() + 1
    reach = -(-size_px // step_px) - 1
    rois: list[Roi] = []
    while len(rois) < MAX_ROIS and score.min() < limit:
        row, column = (int(index) for index in np.unravel_index(score.argmin(), score.shape))
        rois.append(Roi(row * step_px, column * step_px, size_px))
        score[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = np.inf
    return rois


def find_background_rois(image: np.ndarray, smoothed: np.ndarray | None = None) -> list[Roi]:
    """Flat fat, the background of the contrast-to-noise ratio. It lies in thin layers: small squares."""
    return find_flat_rois(image, FAT_HU, ROI_PX // 2, smoothed)


def find_small_rois(image: np.ndarray, smoothed: np.ndarray | None = None) -> list[Roi]:
    """Small flat squares of anything but air, for a scan with no soft tissue, such as masked lungs."""
    return find_flat_rois(image, (TISSUES_HU["lung"][0], np.inf), ROI_PX // 2, smoothed)


def rois_within(mask: np.ndarray, size_px: int = ROI_PX, step_px: int | None = None) -> list[Roi]:
    """Squares that lie wholly inside a mask. They tile it, unless a smaller step is given."""
    rois, step_px = [], step_px or size_px
    for rows, columns in ndimage.find_objects(ndimage.label(mask)[0]):
        for row in range(rows.start, rows.stop - size_px + 1, step_px):
            for column in range(columns.start, columns.stop - size_px + 1, step_px):
                rois.append(Roi(row, column, size_px))
    return [roi for roi in rois if roi.cut(mask).all()]


def tissue_masks(smoothed: np.ndarray) -> dict[str, np.ndarray]:
    """The interior of each tissue, judged on a smoothed slice so that noise does not pick the pixels."""
    return {name: erode((smoothed > low) & (smoothed <= high), 2) for name, (low, high) in TISSUES_HU.items()}


def box_statistics(image: np.ndarray, size_px: int, step_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation of each square on a grid; NaN where one touches padding."""

    def box_mean(values: np.ndarray) -> np.ndarray:
        for _ in range(2):
            values = sliding_window_view(values, size_px, axis=0)[::step_px].sum(axis=2).T.copy()
        return values / size_px**2

    image = image.astype(np.float64)
    mean = box_mean(image)
    return mean, np.sqrt(np.maximum(box_mean(image**2) - mean**2, 0))
