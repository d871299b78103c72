"""Measures of single slices as MONAI metrics. Inputs are ``[B, 1, H, W]`` or lists of ``[1, H, W]``.

Example::

    noise = NoiseMetric()
    noise(denoised)          # finds flat soft tissue itself
    noise(denoised, mask)    # or measures where the mask is set
    noise.aggregate()
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from monai.metrics.utils import do_metric_reduction
from monai.utils import MetricReduction

from monai_psl.evaluation.fidelity import compute_isnr
from monai_psl.evaluation.regions import ROI_PX, Roi, find_background_rois, find_flat_rois, rois_within
from monai_psl.evaluation.resolution import (
    DISTANCES_PX,
    HIGH_CONTRAST_HU,
    EdgeSpread,
    Transfer,
    disc_spread,
    find_edges,
)
from monai_psl.evaluation.spectrum import PixelMm, Spectrum, noise_power_spectrum, spectrum_frequencies_per_mm

AIR_HU = -1000.0


def region_statistics(regions: list[np.ndarray]) -> tuple[float, float]:
    """The mean of the regions, and the root of their mean variance: their differences are not noise."""
    regions = [values[~np.isnan(values)].astype(np.float64) for values in regions]
    regions = [values for values in regions if values.size > 1]
    if not regions:
        return np.nan, np.nan
    variance = np.mean([values.var(ddof=1) for values in regions])
    return float(np.mean([values.mean() for values in regions])), float(np.sqrt(variance))


def compute_msr(mean: float, deviation: float, zero: float = AIR_HU) -> float:
    """``(μ − zero) / σ``. Counted from air, because water's 0 HU is no absence of signal."""
    return (mean - zero) / deviation if deviation else np.inf


def compute_cnr(desired: tuple[float, float], undesired: tuple[float, float]) -> float:
    """``|μd − μu| / sqrt((σd² + σu²) / 2)`` from each region's mean and standard deviation."""
    noise = float(np.sqrt((desired[1] ** 2 + undesired[1] ** 2) / 2))
    return abs(desired[0] - undesired[0]) / noise if noise else np.inf


class SliceMetric(CumulativeIterationMetric):
    """Measures each slice of a batch. A slice with no fit region gives NaN, which reduction leaves out."""

    def __init__(self, *, reduction: MetricReduction | str = MetricReduction.MEAN) -> None:
        super().__init__()
        self.reduction = reduction

    @abstractmethod
    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float | np.ndarray:
        """The value or values for ``image`` ``[H, W]``, given the same item of ``y`` ``[C, H, W]``."""

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        if y_pred.ndim != 4 or y_pred.shape[1] != 1:
            raise ValueError(f"{self} takes slices [B, 1, H, W], not {list(y_pred.shape)}.")
        if y is not None and (y.ndim != 4 or len(y) != len(y_pred) or y.shape[2:] != y_pred.shape[2:]):
            raise ValueError(f"y {list(y.shape)} does not match y_pred {list(y_pred.shape)}.")
        images = y_pred[:, 0].float().cpu().numpy()
        others = [None] * len(images) if y is None else y.float().cpu().numpy()
        values = [np.atleast_1d(self._measure(*pair)) for pair in zip(images, others, strict=True)]
        return torch.as_tensor(np.stack(values), dtype=torch.float32, device=y_pred.device)

    def aggregate(self, reduction: MetricReduction | str | None = None) -> torch.Tensor:
        values, counted = do_metric_reduction(self.get_buffer(), reduction or self.reduction)
        # MONAI reduces "nothing measured" to 0, which would read as no noise at all.
        return torch.where(counted > 0, values, torch.nan)


class ISNRMetric(SliceMetric):
    """Improvement in signal-to-noise ratio, in dB. No window. ``y`` is ``cat([reference, noisy], 1)``."""

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float:
        if y is None or len(y) != 2:
            raise ValueError("ISNR needs y with two channels: the reference, then the noisy input.")
        return compute_isnr(image, y[0], y[1])


class NoiseMetric(SliceMetric):
    """Standard deviation in flat soft tissue, or where the mask ``y`` is set. No window."""

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float:
        return _desired(image, y)[1]


class MSRMetric(SliceMetric):
    """Mean-to-standard-deviation ratio in flat soft tissue, or where the mask ``y`` is set. No window.

    ``zero`` is the value that stands for no signal: air for HU, 0 for grey levels.
    """

    def __init__(
        self, *, zero: float = AIR_HU, reduction: MetricReduction | str = MetricReduction.MEAN
    ) -> None:
        super().__init__(reduction=reduction)
        self.zero = zero

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float:
        return compute_msr(*_desired(image, y), self.zero)


class CNRMetric(SliceMetric):
    """Contrast-to-noise ratio of flat soft tissue to flat fat, or of ``y == 1`` to ``y == 2``. No window."""

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float:
        if y is None:
            return compute_cnr(_desired(image, None), _in_rois(image, find_background_rois(image)))
        return compute_cnr(_desired(image, y == 1), _desired(image, y == 2))


class NPSMetric(SliceMetric):
    """Radial noise power spectrum in HU²·mm², of flat soft tissue or of squares inside the mask ``y``."""

    def __init__(self, *, pixel_mm: PixelMm, roi_px: int = ROI_PX) -> None:
        super().__init__(reduction=MetricReduction.MEAN_BATCH)
        self.pixel_mm, self.roi_px = pixel_mm, roi_px

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> np.ndarray:
        rois = find_flat_rois(image, size_px=self.roi_px) if y is None else rois_within(y[0] > 0, self.roi_px)
        if not rois:
            return np.full(self.roi_px + 1, np.nan)
        return noise_power_spectrum(np.stack([roi.cut(image) for roi in rois]), self.pixel_mm).power_hu2_mm2

    def spectrum(self) -> Spectrum:
        """The mean over the slices so far, with its frequencies."""
        frequency = spectrum_frequencies_per_mm(self.roi_px, self.pixel_mm)
        return Spectrum(frequency, self.aggregate().cpu().numpy())


class MTF50Metric(SliceMetric):
    """Frequency in cycles/mm at which the MTF of a slice's edges falls to one half. No window.

    It uses every clean step of at least ``min_contrast``, or those of them inside the mask ``y``.
    """

    def __init__(
        self,
        *,
        pixel_mm: float = 1.0,
        min_contrast: float = HIGH_CONTRAST_HU,
        reduction: MetricReduction | str = MetricReduction.MEAN,
    ) -> None:
        super().__init__(reduction=reduction)
        self.pixel_mm, self.min_contrast = pixel_mm, min_contrast

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float:
        edges = find_edges(image, self.min_contrast)
        edges = edges if y is None else edges.within(y[0] > 0)
        return edges.spread(image).transfer(self.pixel_mm).f50_per_mm


class EPRMetric(MTF50Metric):
    """Edge preservation rate: the MTF50 of ``y_pred`` over that of the original ``y``, on the edges of ``y``.

    A second channel of ``y``, if there is one, is a mask of where to look for edges.
    """

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> float:
        if y is None:
            raise ValueError("EPR needs the original image as y.")
        edges = find_edges(y[0], self.min_contrast)
        edges = edges if len(y) == 1 else edges.within(y[1] > 0)
        after, before = (edges.spread(values).transfer(self.pixel_mm).f50_per_mm for values in (image, y[0]))
        return after / before


class TTFMetric(SliceMetric):
    """Task transfer function of one round insert, whose contrast sets the task. No window.

    Profiles are averaged over all slices before the transform, which is what makes low contrasts measurable.
    ``aggregate`` gives the 50% frequency in cycles/mm.
    """

    def __init__(self, *, centre_px: tuple[float, float], radius_px: float, pixel_mm: float) -> None:
        super().__init__()
        self.centre_px, self.radius_px, self.pixel_mm = centre_px, radius_px, pixel_mm

    def _measure(self, image: np.ndarray, y: np.ndarray | None) -> np.ndarray:
        return disc_spread(image, self.centre_px, self.radius_px).profile

    def transfer(self) -> Transfer:
        profile = super().aggregate(MetricReduction.MEAN_BATCH).cpu().numpy()
        return EdgeSpread.of(DISTANCES_PX, profile).transfer(self.pixel_mm)

    def aggregate(self, reduction: MetricReduction | str | None = None) -> torch.Tensor:
        return torch.tensor([self.transfer().f50_per_mm])


def _desired(image: np.ndarray, mask: np.ndarray | None) -> tuple[float, float]:
    return _in_rois(image, find_flat_rois(image)) if mask is None else region_statistics([image[mask[0] > 0]])


def _in_rois(image: np.ndarray, rois: list[Roi]) -> tuple[float, float]:
    return region_statistics([roi.cut(image) for roi in rois])
