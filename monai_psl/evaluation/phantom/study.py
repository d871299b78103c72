"""Measure a phantom's uniform slices and inserts, at the same places in every image."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from monai_psl.evaluation.observer import npwe_d_prime
from monai_psl.evaluation.phantom.layout import Insert, Layout, each_slice, sum_parts
from monai_psl.evaluation.resolution import EdgeSpread, Transfer, mean_pixel_mm
from monai_psl.evaluation.spectrum import Spectrum, detrend, noise_power_spectrum
from monai_psl.evaluation.tallies import NoiseTally, Summary, ratio
from monai_psl.io import Scan

# An edge gives a transfer function if contrast over noise, times the root of the number of pixels along its
# rim in all slices, reaches this.
MIN_RIM_CNR = 100.0
MIN_TRANSFER_RADIUS_PX = 4.0
# Slices this far apart share no noise, even after a denoiser that looks at neighbours.
LAGS = range(3, 9)


@dataclass(frozen=True)
class Response:
    """How one image shows one insert."""

    inside_hu: float
    contrast_hu: float
    transfer: Transfer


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
        for index, insert in enumerate(layout.inserts):
            mean = sum(sums["input"][index].values()) / len(insert.slices)
            others = insert.disc.neighbours(np.asarray(mean), insert.disc.patch)
            self.responses.append({name: _response(insert, sums[name][index], others) for name in scans})

    @property
    def transfers(self) -> dict[int, dict[str, Transfer]]:
        """By the insert's number, of those that are large and clear enough to give one."""
        return {
            number: {name: response.transfer for name, response in responses.items()}
            for number, (insert, responses) in enumerate(
                zip(self.layout.inserts, self.responses, strict=True), 1
            )
            if _gives_transfer(insert, self.noise_hu["input"])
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

    def _insert_summary(self, number: int) -> Summary:
        insert, responses, transfers = (
            self.layout.inserts[number - 1],
            self.responses[number - 1],
            self.transfers,
        )
        disc = insert.disc
        # A denoiser's sharpness depends on contrast, so a faint insert borrows from the nearest in contrast.
        lender = min(
            transfers,
            key=lambda other: (
                other != number,
                abs(abs(self.layout.inserts[other - 1].disc.contrast_hu) - abs(disc.contrast_hu)),
            ),
            default=None,
        )
        own = transfers.get(number, {})

        def d_prime(name: str) -> float:
            if lender is None or name not in self.spectra:
                return np.nan
            task = 2 * disc.radius_mm, responses[name].contrast_hu
            return npwe_d_prime(*task, transfers[lender][name], self.spectra[name])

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


def _gives_transfer(insert: Insert, noise_hu: float) -> bool:
    radius_px = insert.disc.radius_mm / mean_pixel_mm(insert.disc.pixel_mm)
    rim_pixels = 2 * np.pi * radius_px * len(insert.slices)
    too_noisy = abs(insert.disc.contrast_hu) * np.sqrt(rim_pixels) < MIN_RIM_CNR * noise_hu
    return radius_px >= MIN_TRANSFER_RADIUS_PX and not too_noisy


def _response(insert: Insert, sums: dict[range, np.ndarray], others: np.ndarray) -> Response:
    disc, patch = insert.disc, insert.disc.patch
    pixel_mm = mean_pixel_mm(disc.pixel_mm)
    # Small pixels spread an edge over more of them, so the profile's steps grow with the margin.
    step_mm = float(np.clip(disc.margin_mm / 8, pixel_mm, 1.5 * pixel_mm))
    spread = EdgeSpread()
    for part, fitted in insert.parts.items():
        pixels = np.where(others, np.nan, sums[part] / len(part))
        depth_mm = fitted.depth_mm(pixels, patch) - fitted.radius_mm + disc.radius_mm
        # The few pixels at the very centre share a bin, or their noise would set the profile's end.
        depth_mm = depth_mm.clip(max=disc.radius_mm - 1.5 * pixel_mm)
        near = depth_mm >= -disc.margin_mm
        spread += EdgeSpread.of(depth_mm[near] / step_mm, pixels[near])
    mean = np.where(others, np.nan, sum(sums.values()) / len(insert.slices))
    inside_hu, around_hu = (
        ratio(np.nansum(part), np.isfinite(part).sum()) for part in disc.regions(mean, patch)
    )
    return Response(inside_hu, inside_hu - around_hu, spread.transfer(step_mm).up_to(0.5 / pixel_mm))


def _curve(curve: Spectrum | Transfer) -> dict[str, list[float]]:
    return {name: [float(f"{value:.4g}") for value in values] for name, values in vars(curve).items()}
