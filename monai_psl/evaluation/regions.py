"""Find the regions that a physicist would draw: flat soft tissue, flat fat, and classes of tissue."""

from dataclasses import dataclass

import cv2
import numpy as np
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
    return cv2.GaussianBlur(np.ascontiguousarray(image, np.float32), (0, 0), sigma_px)


def find_flat_rois(
    image: np.ndarray, tissue_hu: tuple[float, float] = SOFT_TISSUE_HU, size_px: int = ROI_PX
) -> list[Roi]:
    """The flattest squares of a slice whose mean lies in ``tissue_hu``: up to six, not overlapping.

    Flatness is the standard deviation left after smoothing. A slice with no flat tissue gives none.
    """
    step_px = max(size_px // 4, 1)
    if min(image.shape) < size_px:
        return []
    mean, structure = _box_statistics(smooth(image), size_px, step_px)
    _, total = _box_statistics(image, size_px, step_px)
    flat = structure <= np.interp(total, FLAT_LIMITS_HU[:, 0], FLAT_LIMITS_HU[:, 1])
    score = np.where(flat & (mean >= tissue_hu[0]) & (mean <= tissue_hu[1]), structure, np.inf)
    limit = 1.5 * score.min() + 1
    reach = -(-size_px // step_px) - 1
    rois: list[Roi] = []
    while len(rois) < MAX_ROIS and score.min() < limit:
        row, column = (int(index) for index in np.unravel_index(score.argmin(), score.shape))
        rois.append(Roi(row * step_px, column * step_px, size_px))
        score[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = np.inf
    return rois


def find_background_rois(image: np.ndarray) -> list[Roi]:
    """Flat fat, the background of the contrast-to-noise ratio. It lies in thin layers: small squares."""
    return find_flat_rois(image, FAT_HU, ROI_PX // 2)


def rois_within(mask: np.ndarray, size_px: int = ROI_PX) -> list[Roi]:
    """Squares that tile a user's mask and lie wholly inside it."""
    rois = []
    for rows, columns in ndimage.find_objects(ndimage.label(mask)[0]):
        for row in range(rows.start, rows.stop - size_px + 1, size_px):
            for column in range(columns.start, columns.stop - size_px + 1, size_px):
                rois.append(Roi(row, column, size_px))
    return [roi for roi in rois if roi.cut(mask).all()]


def tissue_masks(image: np.ndarray) -> dict[str, np.ndarray]:
    """The interior of each tissue, judged on a smoothed slice so that noise does not pick the pixels."""
    smoothed = smooth(image)
    interior = np.ones((5, 5), np.uint8)
    return {
        name: cv2.erode(((smoothed > low) & (smoothed <= high)).astype(np.uint8), interior).astype(bool)
        for name, (low, high) in TISSUES_HU.items()
    }


def _box_statistics(image: np.ndarray, size_px: int, step_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation of each square on a grid; NaN where one touches padding."""
    missing = np.isnan(image)
    sums, squares = cv2.integral2(np.where(missing, 0, image).astype(np.float32), sdepth=cv2.CV_64F)

    def box_mean(table: np.ndarray) -> np.ndarray:
        strips = table[size_px::step_px] - table[:-size_px:step_px]
        return (strips[:, size_px::step_px] - strips[:, :-size_px:step_px]) / size_px**2

    mean = np.where(box_mean(cv2.integral(missing.astype(np.uint8))) > 0, np.nan, box_mean(sums))
    return mean, np.sqrt(np.maximum(box_mean(squares) - mean**2, 0))
