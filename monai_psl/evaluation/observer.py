"""Low-contrast detectability, by a non-prewhitening model observer with an eye filter (NPWE)."""

from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from scipy import special

from monai_psl.evaluation.resolution import Transfer
from monai_psl.evaluation.spectrum import PixelMm, Spectrum, radial_frequency_per_mm

EYE_PEAK_PER_DEGREE = 4.0
EYE_EXPONENT = 1.3
VIEWING_DISTANCE_MM = 400.0
BOOTSTRAP_DRAWS = 1000


def eye_filter(frequency_per_mm: np.ndarray, viewing_distance_mm: float) -> np.ndarray:
    """``E = ρ^1.3 exp(−c ρ²)``, which peaks at ρ = 4 cycles a degree, for an image shown at life size."""
    relative = frequency_per_mm * viewing_distance_mm * np.pi / 180 / EYE_PEAK_PER_DEGREE
    return relative**EYE_EXPONENT * np.exp(EYE_EXPONENT / 2 * (1 - relative**2))


def npwe_d_prime(diameter_mm: float, contrast_hu: float, transfer: Transfer, spectrum: Spectrum) -> float:
    """``d′ = ∫ W² TTF² E² / sqrt(∫ W² TTF² E⁴ NPS)`` over the frequency plane; W is a disc's spectrum."""
    frequency = np.linspace(0, spectrum.frequency_per_mm[-1], 1025)[1:]
    disc = contrast_hu * diameter_mm / 2 * special.j1(np.pi * diameter_mm * frequency) / frequency
    signal = (disc * np.interp(frequency, transfer.frequency_per_mm, transfer.modulation)) ** 2
    noise = np.interp(frequency, spectrum.frequency_per_mm, spectrum.power_hu2_mm2)
    eye, area = eye_filter(frequency, VIEWING_DISTANCE_MM) ** 2, 2 * np.pi * frequency * frequency[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((signal * eye * area).sum() / np.sqrt((signal * eye**2 * noise * area).sum()))


class DetectabilityMetric(CumulativeIterationMetric):
    """The NPWE observer's d′ for a known lesion at a known place. No window.

    Call it with patches ``[B, sites, P, P]`` centred on the lesion (``y_pred``) and with as many that lack
    it (``y``). The template is the mean lesion as the images show it, passed twice through the eye filter,
    and ``d′ = (mean score with − mean score without) / sqrt(mean of their variances)``.

    For a linear system this is the usual integral over the task transfer function and the NPS. Scoring the
    images themselves stays right for a denoiser, which is not linear. Give both sets the same noise where
    you can: otherwise the template's own noise inflates d′ unless there are hundreds of patches.
    """

    def __init__(self, *, pixel_mm: PixelMm, viewing_distance_mm: float = VIEWING_DISTANCE_MM) -> None:
        super().__init__()
        self.pixel_mm, self.viewing_distance_mm = pixel_mm, viewing_distance_mm

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        if y is None or y.shape != y_pred.shape or y.ndim != 4:
            raise ValueError(
                "Detectability needs patches [B, sites, P, P] with the lesion, and y without it."
            )
        return torch.stack([y_pred, y], dim=1)

    def scores(self) -> np.ndarray:
        """The observer's response ``[B, 2, sites]`` to each patch, with the lesion and then without."""
        patches = self.get_buffer().double().cpu().numpy()
        lesion = (patches[:, 0] - patches[:, 1]).mean(axis=(0, 1))
        eye = eye_filter(radial_frequency_per_mm(lesion.shape, self.pixel_mm), self.viewing_distance_mm)
        return np.tensordot(patches, np.fft.ifft2(np.fft.fft2(lesion) * eye**2).real, axes=2)

    def aggregate(self) -> torch.Tensor:
        return torch.tensor([_d_prime(self.scores())])

    def bootstrap(self, block: int = 1, seed: int = 0) -> np.ndarray:
        """d′ of resamples of the slices, in runs of ``block`` where neighbouring slices share noise.

        Two metrics with one seed draw the same slices, so the ratio of their results is a paired comparison.
        """
        scores = self.scores()
        starts = np.random.default_rng(seed).integers(
            len(scores), size=(BOOTSTRAP_DRAWS, len(scores) // block)
        )
        draws = (starts[..., None] + np.arange(block)).reshape(BOOTSTRAP_DRAWS, -1) % len(scores)
        return np.array([_d_prime(scores[draw]) for draw in draws])


def confidence_interval(resampled: np.ndarray) -> tuple[float, float]:
    """The central 95% of bootstrap results."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(low), float(high)


def _d_prime(scores: np.ndarray) -> float:
    present, absent = scores[:, 0], scores[:, 1]
    return float((present.mean() - absent.mean()) / np.sqrt((present.var(ddof=1) + absent.var(ddof=1)) / 2))
