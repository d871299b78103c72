"""Running sums over the slices of a scan. Each keeps a few numbers a slice, and no images.

`images` maps "input", "denoised" and, if there is one, "reference" to the same slice of each.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from monai_psl.evaluation.fidelity import WindowedPSNRMetric, WindowedSSIMMetric, decibels
from monai_psl.evaluation.metrics import compute_cnr, compute_msr, region_statistics
from monai_psl.evaluation.regions import Roi, erode, smooth, tissue_masks
from monai_psl.evaluation.resolution import DISTANCES_PX, Edges, EdgeSpread, Transfer
from monai_psl.evaluation.spectrum import PixelMm, Spectrum, noise_power_spectrum
from monai_psl.noise import measure_noise

Images = dict[str, np.ndarray]
Summary = dict[str, Any]

MIN_TISSUE_PIXELS = 500
MIN_EDGE_POINTS = 100
# Fainter edges are placed partly by the input's noise, which makes the input look sharper than it is.
MIN_EDGE_CNR = 4.5
# Blurring an edge changes it within this distance.
EDGE_CORE_PX = 3.0
FILL_TOLERANCE_HU = 2.0


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan


class NoiseTally:
    """Level, spectrum, MSR and CNR in flat regions."""

    def __init__(self, slices: int, pixel_mm: PixelMm) -> None:
        self.pixel_mm = pixel_mm
        self.regions = 0
        self.rois: dict[int, list[Roi]] = {}
        # Each slice's mean and standard deviation; NaN where it has no such region.
        self._tissue: Images = defaultdict(lambda: np.full((slices, 2), np.nan))
        self._background: Images = defaultdict(lambda: np.full((slices, 2), np.nan))
        self._spectra: dict[str, Spectrum] = {}

    def add(self, index: int, images: Images, flat: list[Roi], background: list[Roi]) -> None:
        self.regions += len(flat)
        self.rois[index] = flat
        for name, image in images.items():
            patches = [roi.cut(image) for roi in flat]
            self._tissue[name][index] = region_statistics(patches)
            self._background[name][index] = region_statistics([roi.cut(image) for roi in background])
            if patches:
                spectrum = noise_power_spectrum(np.stack(patches), self.pixel_mm)
                so_far = self._spectra[name].power_hu2_mm2 if name in self._spectra else 0
                total = so_far + len(patches) * spectrum.power_hu2_mm2
                self._spectra[name] = Spectrum(spectrum.frequency_per_mm, total)

    @property
    def input_hu(self) -> float:
        return _pooled(self._tissue["input"])[1]

    @property
    def noise_hu(self) -> dict[str, float]:
        """The input's in its median slice, and for the others that times the median slice's ratio to it.

        The ratio of two medians, which come from different slices, can be one that no slice has.
        """
        before_hu = self._tissue["input"][:, 1]
        noisy = before_hu > 0
        if not noisy.any():
            return {name: _pooled(values)[1] for name, values in self._tissue.items()}
        return {
            name: self.input_hu * float(np.median(values[noisy, 1] / before_hu[noisy]))
            for name, values in self._tissue.items()
        }

    @property
    def by_slice_hu(self) -> Images:
        return {name: values[:, 1] for name, values in self._tissue.items()}

    @property
    def spectra(self) -> dict[str, Spectrum]:
        return {
            name: Spectrum(total.frequency_per_mm, total.power_hu2_mm2 / self.regions)
            for name, total in self._spectra.items()
        }

    def summary(self) -> Summary:
        tissue = {name: (_pooled(self._tissue[name])[0], hu) for name, hu in self.noise_hu.items()}
        background = {name: _pooled(values) for name, values in self._background.items()}
        spectra = self.spectra
        return {
            "flat_regions": self.regions,
            "noise_hu": {name: deviation for name, (_, deviation) in tissue.items()},
            "noise_reduction": 1 - ratio(tissue["denoised"][1], tissue["input"][1]),
            "nps_mean_frequency_per_mm": {
                name: spectra[name].mean_frequency_per_mm if spectra else np.nan for name in tissue
            },
            "msr": {name: compute_msr(*tissue[name]) for name in tissue},
            "cnr": {name: compute_cnr(tissue[name], background[name]) for name in tissue},
        }


class TexturedNoiseTally(NoiseTally):
    """For tissue such as lung, whose texture would count as noise: the level is that of the finest detail."""

    def add(self, index: int, images: Images, flat: list[Roi], background: list[Roi]) -> None:
        super().add(index, images, flat, background)
        for name, image in images.items() if flat else ():
            if level_hu := measure_noise(torch.from_numpy(image)[None]).level_hu:
                self._tissue[name][index, 1] = min(self._tissue[name][index, 1], level_hu)


class ShiftTally:
    """The mean change of each tissue, and the size of the change overall."""

    def __init__(self) -> None:
        self._sums: Images = defaultdict(lambda: np.zeros(2))

    def add(self, images: Images, smoothed: np.ndarray) -> None:
        change = images["denoised"] - images["input"]
        # An image's noise helps to pick its tissues. That biases the change one way for each image.
        for image in (smoothed, smooth(images["denoised"])):
            for name, mask in tissue_masks(image).items():
                self._count(name, change[mask])
        self._count("squares", change[~np.isnan(change)] ** 2)

    def summary(self) -> Summary:
        means = {name: ratio(*sums) for name, sums in self._sums.items()}
        return {
            "change_rms_hu": float(np.sqrt(means.pop("squares"))),
            "shift_hu": {
                name: mean for name, mean in means.items() if self._sums[name][1] >= 2 * MIN_TISSUE_PIXELS
            },
        }

    def _count(self, name: str, values: np.ndarray) -> None:
        self._sums[name] += values.sum(dtype=np.float64), values.size


class FillTally:
    """What happened to masks, constant fills and clipped values, which should stay as they are."""

    def __init__(self) -> None:
        self.pixels = self.changed_pixels = 0
        self.max_change_hu = 0.0

    def add(self, slabs: Images, fills: np.ndarray) -> None:
        self.pixels += int(fills.sum())
        # Lone clipped pixels and a scanner's ragged floor in air are noise, which may be removed.
        solid = np.stack([erode(fill, 1) for fill in fills])
        change_hu = np.abs(slabs["denoised"][solid] - slabs["input"][solid])
        self.changed_pixels += int((change_hu > FILL_TOLERANCE_HU).sum())
        self.max_change_hu = float(change_hu.max(initial=self.max_change_hu))


class EdgeTally:
    """The mean profile across one class of edge, and what the difference image holds there.

    Noise steepens the edges that are found on the input, so removing it leaves an imprint on those. Lost
    anatomy leaves one on the result's edges too, and so the smaller of the two counts.
    """

    def __init__(self, slices: int, pixel_mm: float) -> None:
        self.pixel_mm = pixel_mm
        self.points = 0
        self.change_by_slice_hu = np.full(slices, np.nan)
        self._contrast_sum_hu = 0.0
        self._spreads: dict[str, EdgeSpread] = defaultdict(EdgeSpread)
        self._result_points, self._change_at_result_edges_hu = 0, EdgeSpread()

    def add(self, index: int, images: Images, edges: Edges, result_edges: Edges) -> None:
        at_result = result_edges.rows, result_edges.columns
        change_hu = images["denoised"][at_result] - images["input"][at_result]
        self._change_at_result_edges_hu += EdgeSpread.of(result_edges.distance_px, change_hu)
        self._result_points += len(result_edges)
        if not len(edges):
            return
        self.points += len(edges)
        self._contrast_sum_hu += float(edges.contrast.sum())
        for name, image in images.items():
            self._spreads[name] += edges.spread(image)
        core = np.abs(edges.distance_px) <= EDGE_CORE_PX
        pixels = edges.rows[core], edges.columns[core]
        change = images["denoised"][pixels] - images["input"][pixels]
        self.change_by_slice_hu[index] = np.sqrt(np.nanmean(change**2))

    def transfers(self, noise_hu: float) -> dict[str, Transfer]:
        """Each image's MTF; none if the edges are too few or too faint for the noise."""
        if self.points < MIN_EDGE_POINTS or self._contrast_sum_hu / self.points < MIN_EDGE_CNR * noise_hu:
            return {}
        return {name: spread.transfer(self.pixel_mm) for name, spread in self._spreads.items()}

    def summary(self, noise_hu: float) -> Summary | None:
        if self.points < MIN_EDGE_POINTS:
            return None
        mtf50 = dict.fromkeys(self._spreads, np.nan)
        mtf50 |= {name: transfer.f50_per_mm for name, transfer in self.transfers(noise_hu).items()}
        contrast_hu = self._contrast_sum_hu / self.points
        imprint_hu = contrast_hu * _imprint(
            self._spreads["input"].profile - self._spreads["denoised"].profile
        )
        if self._result_points >= MIN_EDGE_POINTS:
            imprint_hu = min(imprint_hu, _imprint(self._change_at_result_edges_hu.profile))
        return {
            "points": self.points,
            "contrast_hu": contrast_hu,
            "mtf50_per_mm": mtf50,
            "epr": ratio(mtf50["denoised"], mtf50["input"]),
            "imprint_hu": imprint_hu,
            "change_rms_hu": float(np.sqrt(np.nanmean(self.change_by_slice_hu**2))),
        }


class FidelityTally:
    """Agreement of the input and of the denoised scan with the reference."""

    def __init__(self, window_hu: tuple[float, float]) -> None:
        self.window_hu = window_hu
        self._pixels = 0
        self._squares = {"input": 0.0, "denoised": 0.0}
        self._psnr = {name: WindowedPSNRMetric(window=window_hu) for name in self._squares}
        self._ssim = {name: WindowedSSIMMetric(window=window_hu) for name in self._squares}

    def add(self, slabs: Images) -> None:
        valid = ~np.isnan(slabs["reference"])
        self._pixels += int(valid.sum())
        reference = torch.from_numpy(slabs["reference"])[:, None]
        for name in self._squares:
            self._squares[name] += float(
                np.square((slabs[name] - slabs["reference"])[valid], dtype=float).sum()
            )
            for metrics in (self._psnr, self._ssim):
                metrics[name](torch.from_numpy(slabs[name])[:, None], reference)

    def summary(self) -> Summary:
        summary: Summary = {
            "window_hu": list(self.window_hu),
            "isnr_db": decibels(self._squares["input"], self._squares["denoised"]),
        }
        for name, prefix in (("denoised", ""), ("input", "input_")):
            summary[f"{prefix}rmse_hu"] = float(np.sqrt(ratio(self._squares[name], self._pixels)))
            summary[f"{prefix}psnr_db"] = _finite_mean(self._psnr[name].get_buffer().numpy())
            summary[f"{prefix}ssim"] = _finite_mean(self._ssim[name].get_buffer().numpy())
        return summary


def _imprint(change: np.ndarray) -> float:
    """The amplitude of a mean profile of change. Noise averages out over many edges, and anatomy does not."""
    by_pixel = np.convolve(change[np.abs(DISTANCES_PX) <= EDGE_CORE_PX], np.ones(4) / 4, "valid")
    return float(np.ptp(by_pixel)) / 2


def _finite_mean(values: np.ndarray) -> float:
    """A slice wholly outside the window has no error there, and its infinite PSNR must not be the scan's."""
    finite = values[np.isfinite(values)]
    return ratio(finite.sum(dtype=float), finite.size)


def _pooled(statistics: np.ndarray) -> tuple[float, float]:
    """The median slice's, so that a few slices with poor regions do not set the scan's noise."""
    measured = statistics[~np.isnan(statistics[:, 1])]
    mean, deviation = np.median(measured, axis=0) if len(measured) else (np.nan, np.nan)
    return float(mean), float(deviation)
