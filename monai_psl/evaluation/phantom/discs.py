"""Find round objects of any size and contrast in one image, and fit them to a fraction of a pixel."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage, optimize, special

from monai_psl.evaluation.phantom.body import AIR_HU, grid_factor, on_grid
from monai_psl.evaluation.regions import erode, smooth
from monai_psl.evaluation.resolution import mean_pixel_mm
from monai_psl.evaluation.spectrum import PixelMm

# Sizes are in pixels of the search grid.
RADII_PX = np.geomspace(2.8, 40, 17)
RING_PX = 2.5
MARGIN_PX = 6.0
MIN_SCORE = 2.0
MAX_CANDIDATES = 40
MAX_NEIGHBOUR_SHARE = 0.15

Patch = tuple[slice, slice]


@dataclass(frozen=True)
class Disc:
    """A disc in an image of `pixel_mm`. Its centre counts from the middle of the first pixel.

    Attributes:
        margin_mm: how much of its surroundings is measured with it.
        ripple_hu: what a fit leaves unexplained away from the rim: noise, or anatomy.
        rim_error_hu: the same on the rim, where any other shape than a circle shows.
    """

    row_mm: float
    column_mm: float
    radius_mm: float
    pixel_mm: PixelMm
    margin_mm: float
    contrast_hu: float = np.nan
    ripple_hu: float = np.nan
    rim_error_hu: float = np.nan

    @property
    def unit_mm(self) -> float:
        """A pixel of the search grid."""
        return self.margin_mm / MARGIN_PX

    @property
    def patch(self) -> Patch:
        """Its part of the image, margin included."""
        reach_mm = self.radius_mm + self.margin_mm
        rows, columns = (
            slice(max(round((centre_mm - reach_mm) / mm), 0), round((centre_mm + reach_mm) / mm) + 1)
            for centre_mm, mm in zip((self.row_mm, self.column_mm), self.pixel_mm, strict=True)
        )
        return rows, columns

    @property
    def is_round(self) -> bool:
        return self.rim_error_hu <= 1.5 * self.ripple_hu + 0.03 * abs(self.contrast_hu)

    @property
    def stands_out(self) -> bool:
        """Noise makes blobs too, and the smaller they are the stronger."""
        return abs(self.contrast_hu) > self.ripple_hu * (2.5 + 12 * self.unit_mm / self.radius_mm)

    def is_at(self, other: "Disc") -> bool:
        apart_mm = np.hypot(self.row_mm - other.row_mm, self.column_mm - other.column_mm)
        return bool(apart_mm + abs(self.radius_mm - other.radius_mm) < self.radius_mm / 2)

    def offsets_mm(self, pixels: np.ndarray, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        """From the centre to each of `pixels`, which were cut out at `patch`."""
        rows, columns = np.indices(pixels.shape)
        return (
            (rows + patch[0].start) * self.pixel_mm[0] - self.row_mm,
            (columns + patch[1].start) * self.pixel_mm[1] - self.column_mm,
        )

    def depth_mm(self, pixels: np.ndarray, patch: Patch) -> np.ndarray:
        """How far inside the rim each pixel is."""
        return self.radius_mm - np.hypot(*self.offsets_mm(pixels, patch))

    def regions(self, pixels: np.ndarray, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        """The values of its middle and of a ring around it, both clear of the rim's blur."""
        depth_mm = self.depth_mm(pixels, patch)
        middle = depth_mm > max(0.4 * self.radius_mm, min(self.margin_mm / 2, 0.6 * self.radius_mm))
        return pixels[middle], pixels[(depth_mm < -self.margin_mm / 2) & (depth_mm >= -self.margin_mm)]

    def neighbours(self, pixels: np.ndarray, patch: Patch) -> np.ndarray:
        """Where another object reaches into its margin. Surroundings that are uneven all round are none."""
        unit_px = self.unit_mm / mean_pixel_mm(self.pixel_mm)
        values = smooth(np.nan_to_num(pixels, nan=AIR_HU), unit_px)
        middle, ring = self.regions(values, patch)
        deviation_hu = np.abs(values - np.median(ring))
        limit_hu = max(
            0.1 * abs(np.median(middle) - np.median(ring)), 8 * np.median(np.abs(ring - np.median(ring)))
        )
        if np.mean(np.abs(ring - np.median(ring)) > limit_hu) > MAX_NEIGHBOUR_SHARE:
            return np.zeros(pixels.shape, bool)
        other = (deviation_hu > limit_hu) & (self.depth_mm(pixels, patch) < -self.margin_mm / 2)
        return ~erode(~other, round(1.5 * unit_px))


def guess_discs(image: np.ndarray, pixel_mm: PixelMm) -> list[Disc]:
    """Places where an even disc differs from an even ring around it, the clearest first.

    The score is that difference over the variation within both, so a faint disc beside a strong one counts.
    """
    factor = grid_factor(image.shape)
    grid = smooth(on_grid(image), 0.8).astype(np.float64)
    unit_mm = factor * mean_pixel_mm(pixel_mm)
    spectra = fft.rfft2(np.stack([grid, grid**2]))
    best, best_radius_px = np.zeros(grid.shape), np.zeros(grid.shape)
    for radius_px, filters in zip(RADII_PX, _filters(grid.shape, pixel_mm[0] / pixel_mm[1]), strict=True):
        (inside, inside_squares), (ring, ring_squares) = fft.irfft2(filters[:, None] * spectra, grid.shape)
        variance = (inside_squares - inside**2 + ring_squares - ring**2) / 2
        score = np.abs(inside - ring) / np.sqrt(np.maximum(variance, 0) + 0.25) - 8 / radius_px
        # Nearer the border, the ring would wrap around to the other side.
        border = round(radius_px + RING_PX)
        better = np.zeros(grid.shape, bool)
        better[border:-border, border:-border] = (score > best)[border:-border, border:-border]
        best[better], best_radius_px[better] = score[better], radius_px
    peaks = np.argwhere((best > MIN_SCORE) & (best == ndimage.maximum_filter(best, 7)))
    discs: list[Disc] = []
    for peak in peaks[np.argsort(-best[*peaks.T])][:MAX_CANDIDATES]:
        row_mm, column_mm = (factor * peak + (factor - 1) / 2) * pixel_mm
        discs.append(Disc(row_mm, column_mm, best_radius_px[*peak] * unit_mm, pixel_mm, MARGIN_PX * unit_mm))
    return discs


def fit_disc(guess: Disc, pixels: np.ndarray, patch: Patch) -> Disc | None:
    """The blurred disc on a sloping background that fits best, unless that strays far from the guess."""
    unit_mm = guess.unit_mm
    # Smoothing hides the overshoot of a sharp kernel, which the model lacks.
    values = smooth(pixels, unit_mm / mean_pixel_mm(guess.pixel_mm)).astype(np.float64)
    near = (guess.depth_mm(pixels, patch) > unit_mm - guess.margin_mm) & np.isfinite(values)
    near &= ~guess.neighbours(pixels, patch)
    if near.sum() < 50:
        return None
    chosen = np.flatnonzero(near)[:: near.sum() // 3000 + 1]
    down, across = (offset.flat[chosen] for offset in guess.offsets_mm(pixels, patch))
    values = values.flat[chosen]

    def explain(shape: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The residual, the depth in widths of the blur, and the contrast."""
        row_mm, column_mm, radius_mm, blur_mm = shape
        depth = (radius_mm - np.hypot(down - row_mm, across - column_mm)) / blur_mm
        terms = np.stack([special.ndtr(depth), np.ones_like(depth), down, across], axis=1)
        weights = np.linalg.lstsq(terms.T @ terms, terms.T @ values)[0]
        return values - terms @ weights, depth, float(weights[0])

    start = np.array([0, 0, guess.radius_mm, 1.5 * unit_mm])
    reach_mm = 2 * unit_mm + 0.05 * guess.radius_mm
    bounds = [*(start[:3] - reach_mm), 0.8 * unit_mm], [*(start[:3] + reach_mm), 3 * unit_mm]
    fit = optimize.least_squares(
        lambda shape: explain(shape)[0], start, bounds=bounds, ftol=1e-4, max_nfev=20
    )
    residual, depth, contrast_hu = explain(fit.x)
    rim = np.abs(depth) < 1.2
    # A blob of shading has no sharp rim.
    if (
        fit.active_mask[:3].any()
        or fit.x[3] > 2.5 * unit_mm
        or fit.x[2] < 2 * unit_mm
        or rim.all()
        or not rim.any()
    ):
        return None
    return replace(
        guess,
        row_mm=guess.row_mm + float(fit.x[0]),
        column_mm=guess.column_mm + float(fit.x[1]),
        # Blur pulls a curved edge inwards.
        radius_mm=float(fit.x[2] + fit.x[3] ** 2 / (2 * fit.x[2])),
        contrast_hu=contrast_hu,
        ripple_hu=float(np.sqrt(np.mean(residual[~rim] ** 2))),
        rim_error_hu=float(np.sqrt(np.mean(residual[rim] ** 2))),
    )


@lru_cache(maxsize=1)
def _filters(shape: tuple[int, int], aspect: float) -> np.ndarray:
    """For each radius, the spectra that average the inside of a disc and a ring around it."""
    rows, columns = (np.fft.fftfreq(size, 1 / size) for size in shape)
    distance_px = np.hypot(rows[:, None] * aspect**0.5, columns / aspect**0.5)
    filters = []
    for radius_px in RADII_PX:
        gap_px = 1 + 0.08 * radius_px
        beyond_px = distance_px - radius_px - gap_px
        masks = np.stack([distance_px <= radius_px - gap_px, (beyond_px >= 0) & (beyond_px <= RING_PX)])
        filters.append(fft.rfft2(masks / np.maximum(masks.sum(axis=(1, 2), keepdims=True), 1)).real)
    return np.stack(filters)
