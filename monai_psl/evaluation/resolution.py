"""Sharpness from edges: the edge spread function, the MTF and the task transfer function.

Pixels are binned by their distance from the edge, a quarter of a pixel to a bin. The image is
not resampled, so the measurement adds no blur of its own beyond the bins', which is divided out.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from monai_psl.evaluation.regions import smooth
from monai_psl.evaluation.spectrum import PixelMm

REACH_PX = 8
BIN_PX = 0.25
DISTANCES_PX = np.arange(-REACH_PX, REACH_PX + BIN_PX, BIN_PX)
LOCATING_BLUR_PX = 1.5
MAX_EDGES = 1500
HIGH_CONTRAST_HU = 400.0
SOFT_TISSUE_CONTRAST_HU = (80.0, 250.0)
DARKEST_SOFT_TISSUE_HU = -200.0


@dataclass(frozen=True)
class Transfer:
    """A modulation or task transfer function, equal to 1 at zero frequency."""

    frequency_per_mm: np.ndarray
    modulation: np.ndarray

    @property
    def f50_per_mm(self) -> float:
        """Where the curve first falls to one half; NaN if it never does."""
        below = np.flatnonzero(self.modulation < 0.5)
        if not below.size:
            return np.nan
        around = [below[0], below[0] - 1]
        return float(np.interp(0.5, self.modulation[around], self.frequency_per_mm[around]))

    def up_to(self, frequency_per_mm: float) -> "Transfer":
        """The curve as far as this frequency, or to just past its half value if that comes later."""
        kept = self.frequency_per_mm <= np.fmax(frequency_per_mm, 1.1 * self.f50_per_mm)
        return Transfer(self.frequency_per_mm[kept], self.modulation[kept])


@dataclass
class EdgeSpread:
    """The mean profile across edges, at ``DISTANCES_PX``. Spreads add up, so a scan can be streamed."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros(len(DISTANCES_PX)))
    distance_sums_px: np.ndarray = field(default_factory=lambda: np.zeros(len(DISTANCES_PX)))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(len(DISTANCES_PX)))

    @classmethod
    def of(cls, distance_px: np.ndarray, values: np.ndarray) -> "EdgeSpread":
        near = (np.abs(distance_px) <= REACH_PX) & np.isfinite(values)
        bins = np.rint((distance_px[near] + REACH_PX) / BIN_PX).astype(int)
        summed = (values[near], distance_px[near], None)
        return cls(*(np.bincount(bins, weights, len(DISTANCES_PX)) for weights in summed))

    def __add__(self, other: "EdgeSpread") -> "EdgeSpread":
        return EdgeSpread(*map(np.add, vars(self).values(), vars(other).values()))

    @property
    def profile(self) -> np.ndarray:
        # An edge along the pixel grid fills only every fourth bin.
        filled = self.counts > 0
        if filled.sum() < 2:
            return np.full(len(DISTANCES_PX), np.nan)
        distances, values = (
            sums[filled] / self.counts[filled] for sums in (self.distance_sums_px, self.sums)
        )
        apart = np.diff(distances, prepend=-np.inf) > 1e-6
        return PchipInterpolator(distances[apart], values[apart])(
            DISTANCES_PX.clip(distances[0], distances[-1])
        )

    def transfer(self, pixel_mm: float) -> Transfer:
        """The magnitude of the Fourier transform of the profile's derivative, up to one cycle a pixel."""
        position = np.abs(DISTANCES_PX[1:] - BIN_PX / 2) / REACH_PX
        # Only the tails, which hold noise alone, are tapered: a full Hann window would sharpen the edge.
        taper = np.sin(np.pi / 2 * np.clip((1 - position) / 0.35, 0, 1)) ** 2
        amplitude = np.abs(np.fft.rfft(np.diff(self.profile) * taper, 1024))
        frequency = np.fft.rfftfreq(1024, BIN_PX)
        kept = frequency <= 1
        with np.errstate(invalid="ignore"):
            modulation = amplitude[kept] / amplitude[0] / np.sinc(frequency[kept] * BIN_PX) ** 2
        return Transfer(frequency[kept] / pixel_mm, modulation)


@dataclass(frozen=True)
class Edges:
    """Points on the steps of one slice, each with the pixels along its normal ``[N, samples]``."""

    rows: np.ndarray
    columns: np.ndarray
    distance_px: np.ndarray
    base: np.ndarray
    contrast: np.ndarray

    def __len__(self) -> int:
        return len(self.contrast)

    def where(self, chosen: np.ndarray) -> "Edges":
        return Edges(*(values[chosen] for values in vars(self).values()))

    def within(self, mask: np.ndarray) -> "Edges":
        return self.where(mask[self.rows[:, REACH_PX], self.columns[:, REACH_PX]])

    def spread(self, image: np.ndarray) -> EdgeSpread:
        """The profile of ``image`` across these edges, with each step scaled to run from 0 to 1."""
        values = (image[self.rows, self.columns] - self.base[:, None]) / self.contrast[:, None]
        return EdgeSpread.of(self.distance_px, values)


def find_edges(
    image: np.ndarray, min_contrast: float = HIGH_CONTRAST_HU, smoothed: np.ndarray | None = None
) -> Edges:
    """Clean steps of at least ``min_contrast`` between two plateaus, clear of padding and the border.

    A caller that has ``smooth(image, LOCATING_BLUR_PX)`` may pass it.
    """
    smoothed = smooth(image, LOCATING_BLUR_PX) if smoothed is None else smoothed
    slopes = _slopes(smoothed)
    steepness = np.fmax(np.sqrt(slopes[0] ** 2 + slopes[1] ** 2), 0)  # 0 beside padding
    points = _ridge_points(slopes, steepness, min_contrast)
    normal = np.stack([slope[*points] for slope in slopes]) / steepness[*points]

    def along(values: np.ndarray, origin: np.ndarray, *steps_px: float) -> list[np.ndarray]:
        return [ndimage.map_coordinates(values, origin + step * normal, order=1) for step in steps_px]

    before, peak, after = along(steepness, points, -1, 0, 1)
    offset_px = (before - after) / np.minimum(2 * (before - 2 * peak + after), -1e-9)
    centre = points + offset_px.clip(-1, 1) * normal
    far_low, low, high, far_high = along(smoothed, centre, -REACH_PX, -5, 5, REACH_PX)
    contrast = (high + far_high - low - far_low) / 2
    plateaus = np.maximum(abs(low - far_low), abs(high - far_high)) < 0.15 * contrast
    steps_px = np.arange(-REACH_PX, REACH_PX + 1)
    pixels = np.rint(centre[..., None] + normal[..., None] * steps_px).astype(int)
    distance_px = ((pixels - centre[..., None]) * normal[..., None]).sum(axis=0)
    edges = Edges(pixels[0], pixels[1], distance_px, (low + far_low) / 2, contrast)
    return edges.where(plateaus & (contrast >= min_contrast))


def find_soft_tissue_edges(image: np.ndarray, smoothed: np.ndarray | None = None) -> Edges:
    """Steps such as from fat to muscle, which a denoiser finds harder to keep than skin or bone."""
    low_hu, high_hu = SOFT_TISSUE_CONTRAST_HU
    edges = find_edges(image, low_hu, smoothed)
    return edges.where((edges.contrast <= high_hu) & (edges.base >= DARKEST_SOFT_TISSUE_HU))


def disc_spread(image: np.ndarray, centre_px: tuple[float, float], radius_px: float) -> EdgeSpread:
    """The profile across the rim of a round insert, from which the task transfer function follows."""
    rows, columns = np.indices(image.shape)
    return EdgeSpread.of(radius_px - np.hypot(rows - centre_px[0], columns - centre_px[1]), image)


def mean_pixel_mm(pixel_mm: PixelMm) -> float:
    """One size for edges of every direction."""
    return float(np.sqrt(pixel_mm[0] * pixel_mm[1]))


def _slopes(smoothed: np.ndarray) -> list[np.ndarray]:
    """Scharr's gradient down the rows and along them, whose direction is true at every angle."""
    padded = np.pad(smoothed, 1, mode="edge")
    down, across = padded[2:] - padded[:-2], (padded[:, 2:] - padded[:, :-2]).T
    down, across = ((3 * (step[:, 2:] + step[:, :-2]) + 10 * step[:, 1:-1]) / 32 for step in (down, across))
    return [down, across.T]


def _ridge_points(slopes: list[np.ndarray], steepness: np.ndarray, min_contrast: float) -> np.ndarray:
    """``[2, N]`` pixels where the gradient peaks, thinned evenly to ``MAX_EDGES``."""
    margin = REACH_PX + 2
    # A step blurred over eight pixels still counts.
    points = np.stack(np.nonzero(steepness[margin:-margin, margin:-margin] > min_contrast / 8)) + margin
    peak = steepness[*points]
    uphill = np.rint(np.stack([slope[*points] for slope in slopes]) / peak).astype(int)
    points = points[:, (peak > steepness[*(points - uphill)]) & (peak >= steepness[*(points + uphill)])]
    return points[:, :: points.shape[1] // MAX_EDGES + 1]
