"""Tell from its values whether a volume is in HU: only DICOM says so in its header."""

from collections.abc import Iterable

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.scan import NotEligible

SCALE_CURE = "give the scale with --scale SLOPE INTERCEPT (HU = SLOPE x value + INTERCEPT)"

_SAMPLES_PER_CHUNK = 4096
_PADDING_BELOW = -1300
_PADDING_PLUS_1024 = -2000 + 1024  # which would pass for air


def check_calibration(chunks: Iterable[np.ndarray]) -> None:
    """Raise unless the values can be HU. Stops at the first chunk that has air, as nearly all do."""
    samples, low, high = [], np.inf, -np.inf
    for chunk in chunks:
        values = chunk[np.isfinite(chunk) & (chunk > _PADDING_BELOW) & (chunk != _PADDING_PLUS_1024)]
        if values.size == 0:
            continue
        if np.mean(values < -500) > 0.005 and np.mean(values > 5000) < 0.2:
            return
        low, high = min(low, values.min()), max(high, values.max())
        samples.append(values[:: (values.size // _SAMPLES_PER_CHUNK) | 1].copy())
    if low < high:
        _judge_without_air(np.concatenate(samples), low, high)


def _judge_without_air(values: np.ndarray, low: float, high: float) -> None:
    """A crop or a windowed scan has no air and is still in HU, so refuse only the known other scales."""

    def share(start: float, stop: float) -> float:
        return float(np.mean((values >= start) & (values < stop)))

    span = f"its values run from {low:.4g} to {high:.4g}"
    whole_numbers = bool((values == np.rint(values)).all())
    if whole_numbers and low >= 0 and high <= 255 and np.mean(values[1:] == values[:-1]) > 0.5:
        distinct = len(np.unique(values))
        if distinct <= 32 or (distinct < 128 and high < 200):
            raise NotEligible("a mask or label map; if it is CT scaled to 0-255, give its scale with --scale")
    if max(-low, high) < 20:
        raise ScanError(f"not in HU: {span}, as if scaled to 0-1 or normalised; {SCALE_CURE}")
    if low >= 0 and high <= 255:
        if low < 4 or high > 254:
            raise ScanError(f"not in HU: {span}, as if scaled to 0-255; {SCALE_CURE}")
    elif share(900, 1200) > max(0.02, 2 * share(500, 800), 2 * share(1300, 1600)):
        raise ScanError(
            f"not in HU: {span} with soft tissue near 1024, as in HU + 1024; "
            "if so, give the scale with --scale 1 -1024"
        )
    elif low >= 0 or share(5000, np.inf) > 0.2:
        raise ScanError(f"not in HU: {span} with no air near -1000, as if uncalibrated; {SCALE_CURE}")
