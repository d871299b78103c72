"""Measure a phantom's uniform slices and inserts, at the same places in every image."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from monai_psl.evaluation.observer import npwe_d_prime
from monai_psl.evaluation.phantom.layout import Insert, Layout, each_slice, sum_parts
from monai_psl.evaluation.resolution import EdgeSpread, Transfer, mean_pixel_mm
from monai_psl.evaluation.spectrum import Spectrum, detrend, noise_power_spectrum
from monai_psl.evaluation.tallies import NoiseTally, Summary, ratio
from monai_psl.io import Scan

# An edge's contrast over noise, times the root of the number of pixels along its rim in all slices, sets the
# error of its TTF50: about 10% at the first for a fitted Gaussian, and at the second for the profile.
MIN_FITTED_RIM_CNR, MIN_MEASURED_RIM_CNR = 40.0, 100.0
MIN_TRANSFER_RADIUS_PX = 4.0
# Slices this far apart share no noise, even after a denoiser that looks at neighbours.
LAGS = range(3, 9)


@dataclass(frozen=True)
class Response:
    """How one image shows one insert."""

    inside_hu: float
    contrast_hu: float


class PhantomStudy:
    """The figures of a phantom, by image.

    Args:
        scans: "input", "denoised" and optionally "reference".
        flat: the noise of the scan's flat regions, which stands in where no slice is uniform.
    """

    def __init__(self, scans: dict[str, Scan], layout: Layout, flat: NoiseTally) -> None:
        self.layout = layout
        self.spectra: dict[str, Spectrum] = flat.spectra
        self.noise_hu: dict[str, float] = flat.noise_hu
        self.lag = _choose_lag(scans["input"], layout)
        for name, scan in scans.items() if layout.uniform else ():
            self.noise_hu[name], self.spectra[name] = _noise(scan, layout, self.lag)
        sums = {
            name: sum_parts(scan, [(one.disc, one.parts) for one in layout.inserts])
            for name, scan in scans.items()
        }
        self.responses: list[dict[str, Response]] = []
        # By the insert's number, of those that are large and clear enough to give one.
        self.transfers: dict[int, dict[str, Transfer]] = {}
        self.fitted: set[int] = set()
        for index, insert in enumerate(layout.inserts):
            mean = sum(sums["input"][index].values()) / len(insert.slices)
            others = insert.disc.neighbours(np.asarray(mean), insert.disc.patch)
            means = {
                name: {
                    part: np.where(others, np.nan, total / len(part)) for part, total in parts[index].items()
                }
                for name, parts in sums.items()
            }
            self.responses.append({name: _response(insert, parts) for name, parts in means.items()})
            if _is_clear(insert, MIN_FITTED_RIM_CNR * self.noise_hu["input"]):
                if fitted := not _is_clear(insert, MIN_MEASURED_RIM_CNR * self.noise_hu["input"]):
                    self.fitted.add(index + 1)
                self.transfers[index + 1] = {
                    name: _transfer(insert, parts, fitted) for name, parts in means.items()
                }

    def summary(self) -> Summary:
        return {
            "uniform_slices": [index + 1 for index in self.layout.uniform],
            "noise_regions": len(self.layout.squares),
            "subtracted_slices_apart": self.lag or None,
            "noise_hu": self.noise_hu,
            "nps_mean_frequency_per_mm": {
                name: one.mean_frequency_per_mm for name, one in self.spectra.items()
            },
            "nps": {name: _curve(one) for name, one in self.spectra.items()},
            "inserts": [self._insert_summary(number) for number in range(1, len(self.responses) + 1)],
        }

    def _lender(self, number: int) -> int | None:
        """Whose transfer function an insert's d′ uses. Sharpness depends on contrast, so the nearest's."""
        sizes_hu = np.abs([insert.disc.contrast_hu for insert in self.layout.inserts])
        gaps_hu = {other: abs(sizes_hu[other - 1] - sizes_hu[number - 1]) for other in self.transfers}
        return number if number in gaps_hu else min(gaps_hu, key=gaps_hu.__getitem__, default=None)

    def _insert_summary(self, number: int) -> Summary:
        insert, responses = self.layout.inserts[number - 1], self.responses[number - 1]
        disc, own, lender = insert.disc, self.transfers.get(number, {}), self._lender(number)

        def d_prime(name: str) -> float:
            if lender is None or name not in self.spectra:
                return np.nan
            task = 2 * disc.radius_mm, responses[name].contrast_hu
            return npwe_d_prime(*task, self.transfers[lender][name], self.spectra[name])

        return {
            "number": number,
            "slices": [insert.slices.start + 1, insert.slices.stop],
            "centre_px": [disc.row_mm / disc.pixel_mm[0] + 1, disc.column_mm / disc.pixel_mm[1] + 1],
            "diameter_mm": 2 * disc.radius_mm,
            "mean_hu": {name: one.inside_hu for name, one in responses.items()},
            "contrast_hu": {name: one.contrast_hu for name, one in responses.items()},
            "ripple_hu": disc.ripple_hu,
            "cnr": {
                name: ratio(abs(one.contrast_hu), self.noise_hu[name]) for name, one in responses.items()
            },
            "ttf50_per_mm": {name: own[name].f50_per_mm if own else np.nan for name in responses},
            "ttf": {name: _curve(transfer) for name, transfer in own.items()},
            "ttf_fitted": number in self.fitted,
            "ttf_from": lender,
            "d_prime": {name: d_prime(name) for name in responses},
        }


def _choose_lag(scan: Scan, layout: Layout) -> int:
    """How far apart the slices are that are subtracted, to cancel rings and shading. 0 for no subtraction."""
    if len(layout.uniform) < LAGS.start + 2:
        return 0
    lag = int(np.clip(len(layout.uniform) // 2, LAGS[0], LAGS[-1]))
    # Slices that were resampled far finer than their thickness would cancel their noise too.
    return lag if _noise(scan, layout, lag)[0] > 0.7 * _noise(scan, layout, 0)[0] else 0


def _noise(scan: Scan, layout: Layout, lag: int) -> tuple[float, Spectrum]:
    recent: deque[np.ndarray] = deque(maxlen=lag + 1)
    spectra, variances = [], []
    for image in each_slice(scan, layout.uniform):
        recent.append(np.stack([square.cut(image) for square in layout.squares]))
        if len(recent) > lag:
            noise = (recent[-1] - recent[0]) / np.sqrt(2) if lag else recent[0]
            spectra.append(noise_power_spectrum(noise, scan.pixel_mm))
            variances.append(detrend(noise).var())
    power = np.mean([spectrum.power_hu2_mm2 for spectrum in spectra], axis=0)
    return float(np.sqrt(np.mean(variances))), Spectrum(spectra[0].frequency_per_mm, power)


def _is_clear(insert: Insert, limit_hu: float) -> bool:
    """Whether it is large enough for a transfer function, and strong enough. An unknown limit is none."""
    radius_px = insert.disc.radius_mm / mean_pixel_mm(insert.disc.pixel_mm)
    rim_pixels = 2 * np.pi * radius_px * len(insert.slices)
    too_faint = abs(insert.disc.contrast_hu) * np.sqrt(rim_pixels) < limit_hu
    return radius_px >= MIN_TRANSFER_RADIUS_PX and not too_faint


def _response(insert: Insert, means: dict[range, np.ndarray]) -> Response:
    mean = np.average(list(means.values()), axis=0, weights=[len(part) for part in means])
    regions = insert.disc.regions(mean, insert.disc.patch)
    inside_hu, around_hu = (ratio(np.nansum(values), np.isfinite(values).sum()) for values in regions)
    return Response(inside_hu, inside_hu - around_hu)


def _transfer(insert: Insert, means: dict[range, np.ndarray], fitted: bool) -> Transfer:
    disc, pixel_mm = insert.disc, mean_pixel_mm(insert.disc.pixel_mm)
    values = np.stack([means[part] for part in insert.parts])
    offsets_mm = [part.offsets_mm(values[0], disc.patch) for part in insert.parts.values()]
    # The few pixels at the very centre share a bin, or their noise would set the profile's end.
    depth_mm = disc.radius_mm - np.linalg.norm(offsets_mm, axis=1).clip(min=1.5 * pixel_mm)
    near = (depth_mm >= -disc.margin_mm) & np.isfinite(values)
    depth_mm, values = depth_mm[near], values[near]
    if fitted and near.any():
        values = _gaussian_edge(depth_mm, values, (0.2 * pixel_mm, disc.margin_mm))
    # Small pixels spread an edge over more of them, so the profile's steps grow with the margin.
    step_mm = float(np.clip(disc.margin_mm / 8, pixel_mm, 1.5 * pixel_mm))
    return EdgeSpread.of(depth_mm / step_mm, values).transfer(step_mm).up_to(0.5 / pixel_mm)


def _gaussian_edge(depth_mm: np.ndarray, values: np.ndarray, blurs_mm: tuple[float, float]) -> np.ndarray:
    """The blurred step, from 0 to 1, whose shape is most like the values'."""

    def unexplained(blur_mm: float) -> float:
        edge = special.ndtr(depth_mm / blur_mm)
        return -abs(np.mean((edge - edge.mean()) * values)) / edge.std()

    return special.ndtr(depth_mm / optimize.minimize_scalar(unexplained, bounds=blurs_mm).x)


def _curve(curve: Spectrum | Transfer) -> dict[str, list[float]]:
    return {name: [float(f"{value:.4g}") for value in values] for name, values in vars(curve).items()}
