"""The classical filters that both papers compare with, and their tuning.

Example::

    tuned = tune_to_reference(NON_LOCAL_MEANS, noisy, clean)  # arrays [H, W] or [slices, H, W]
    denoised = tuned(noisy)
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from monai_psl.errors import PslError

# The search covers these multiples of the noise level; the best value of every filter lies well inside.
STRENGTH_RANGE = (0.05, 20.0)
NLM_SEARCH_RADIUS_PX = 7
# Step of the finite difference in Stein's estimate, in units of the noise.
PROBE_STEP = 0.1


@dataclass(frozen=True)
class Baseline:
    """A filter and its settings. Calling it filters ``[H, W]`` or ``[slices, H, W]``, slice by slice.

    ``strength`` is in the image's units. ``blend`` is the share of the filter's change that is applied.
    """

    name: str
    module: str
    filter_slice: Callable[[Any, np.ndarray, float, int], np.ndarray]
    radii_px: tuple[int, ...]
    strength: float = 1.0
    radius_px: int = 1
    blend: float = 1.0

    def __call__(self, noisy: np.ndarray) -> np.ndarray:
        noisy = np.ascontiguousarray(noisy, np.float32)
        slices = noisy.reshape(-1, *noisy.shape[-2:])
        library = self.library()
        filtered = np.stack(
            [self.filter_slice(library, image, self.strength, self.radius_px) for image in slices]
        )
        return noisy + self.blend * (filtered.reshape(noisy.shape) - noisy)

    def library(self) -> Any:
        """The module that has the filter. It comes with an extra, which nothing else needs."""
        try:
            return importlib.import_module(self.module)
        except ImportError as error:
            raise PslError(
                f"{self.name} needs {self.module}, which cannot be imported ({error}). "
                "Install it with: pip install 'monai-psl[baselines]'"
            ) from error

    @property
    def settings(self) -> dict[str, float]:
        return {"strength": self.strength, "radius_px": self.radius_px, "blend": self.blend}


def _total_variation(restoration: Any, image: np.ndarray, strength: float, _radius_px: int) -> np.ndarray:
    # The default tolerance stops long before the minimum, which would handicap the baseline.
    return restoration.denoise_tv_chambolle(image, weight=strength, eps=2e-5)


def _non_local_means(restoration: Any, image: np.ndarray, strength: float, radius_px: int) -> np.ndarray:
    # In float32 the running sums of squared HU lose the small differences that set the weights.
    filtered = restoration.denoise_nl_means(
        image.astype(np.float64), 2 * radius_px + 1, NLM_SEARCH_RADIUS_PX, h=strength
    )
    return filtered.astype(np.float32)


def _guided_filter(ximgproc: Any, image: np.ndarray, strength: float, radius_px: int) -> np.ndarray:
    return ximgproc.guidedFilter(image, image, radius_px, strength**2)


TOTAL_VARIATION = Baseline("Total variation", "skimage.restoration", _total_variation, (1,))
NON_LOCAL_MEANS = Baseline("Non-local means", "skimage.restoration", _non_local_means, (1, 2, 3))
GUIDED_FILTER = Baseline("Guided filter", "cv2.ximgproc", _guided_filter, (1, 2, 3, 4))
BASELINES = {"tv": TOTAL_VARIATION, "nlm": NON_LOCAL_MEANS, "guided": GUIDED_FILTER}

# Runs a candidate once, and returns its error as a cheap function of the blend.
_Risk = Callable[[Baseline], Callable[[float], float]]


def tune_to_reference(
    baseline: Baseline,
    noisy: np.ndarray,
    reference: np.ndarray,
    *,
    window: tuple[float, float] = (-np.inf, np.inf),
    blend: bool = False,
) -> Baseline:
    """The settings with the least squared error against ``reference``, both clipped to ``window``.

    This is the best that the filter can do, and more than a user with no reference could get.
    With ``blend``, the share of the change that is applied is tuned too.
    """
    target = reference.clip(*window)

    def risk(candidate: Baseline) -> Callable[[float], float]:
        change = candidate(noisy) - noisy
        return lambda share: float(np.mean(((noisy + share * change).clip(*window) - target) ** 2))

    return _search(baseline, risk, float(np.std(noisy - reference)), blend)


def tune_to_noise(
    baseline: Baseline, noisy: np.ndarray, noise: np.ndarray, *, blend: bool = True
) -> Baseline:
    """The settings with the least estimated error, given a fresh draw of noise like the image's.

    Stein's unbiased estimate of the error of y + d(y) is ``|d|² + 2 n·(d(y + εn) − d(y)) / ε`` plus a
    constant. It holds for correlated noise because the probe n has the noise's own covariance.
    """
    probed = noisy + PROBE_STEP * noise

    def risk(candidate: Baseline) -> Callable[[float], float]:
        change = candidate(noisy) - noisy
        energy = float(np.mean(change**2))
        response = float(np.mean(noise * (candidate(probed) - probed - change))) / PROBE_STEP
        return lambda share: share**2 * energy + 2 * share * response

    return _search(baseline, risk, float(np.std(noise)), blend)


def _search(baseline: Baseline, risk: _Risk, noise_level: float, blend: bool) -> Baseline:
    if noise_level == 0:
        return replace(baseline, blend=0.0)
    tried: list[tuple[float, Baseline]] = []

    def error(log_strength: float, radius_px: int) -> float:
        strength = noise_level * float(np.exp(log_strength))
        candidate = replace(baseline, strength=strength, radius_px=radius_px, blend=1.0)
        error_at = risk(candidate)
        share = float(minimize_scalar(error_at, bounds=(0, 1), options={"xatol": 0.01}).x) if blend else 1.0
        tried.append((error_at(share), replace(candidate, blend=share)))
        return tried[-1][0]

    for radius_px in baseline.radii_px:
        minimize_scalar(error, bounds=np.log(STRENGTH_RANGE), args=(radius_px,), options={"xatol": 0.1})
    return min(tried, key=lambda entry: entry[0])[1]
