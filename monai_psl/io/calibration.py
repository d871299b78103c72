"""Tell from its values whether a volume is in HU: only DICOM says so in its header."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from monai_psl.errors import ScanError
from monai_psl.io.problems import NotEligible

SCALE_CURE = "give the scale with --scale SLOPE INTERCEPT (HU = SLOPE x value + INTERCEPT)"
CHUNK_VOXELS = 1 << 19

_SAMPLES_PER_CHUNK = 4096
_PADDING_BELOW = -1300
_PADDING_PLUS_1024 = -2000 + 1024  # which would pass for air
_FEW_LABELS = 16
_BRAIN_HU = 110
_WIDEST_NORMALISED = 1.5  # standard scores have a deviation of 1


def check_hu(array: ArrayLike, *, cure: str | None = None) -> None:
    """Raise `ScanError`, as for a file, unless the values can be HU. `cure` ends the message."""
    check_calibration(_chunks(np.asarray(array)), cure=cure)


def check_calibration(chunks: Iterable[np.ndarray], *, cure: str | None = None) -> None:
    """Raise unless the values can be HU. Stops at the first chunk that has air, as nearly all do."""
    survey = _survey(chunks)
    if survey is None:
        return
    survey.check_is_no_label_map()
    if found := _other_scale(survey):
        cause, option = found
        span = f"its values run from {survey.low:.4g} to {survey.high:.4g}"
        raise ScanError(f"not in HU: {span}{cause}; {cure or option}")


def check_no_label_map(chunks: Iterable[np.ndarray]) -> None:
    """For stored values whose scale the user gave."""
    if survey := _survey(chunks):
        survey.check_is_no_label_map()


@dataclass
class _Survey:
    """Of values without air. The shares are of the voxels between the lowest and the highest value.

    Attributes:
        flat_share: Those that equal the next one.
        flicker_share: Those that are one off two equal neighbours, as in coarsely rounded noise.
    """

    samples: np.ndarray
    low: float
    high: float
    flat_share: float
    flicker_share: float

    def check_is_no_label_map(self) -> None:
        if self.low < -1 or not (self.samples == np.rint(self.samples)).all():
            return
        is_flat = self.flat_share > 0.6 or (self.low <= 0 and len(np.unique(self.samples)) <= _FEW_LABELS)
        if self.high < _FEW_LABELS or (is_flat and self.flicker_share < 0.003):
            raise NotEligible("a mask or label map, not CT")

    def share(self, start: float, stop: float) -> float:
        return float(np.mean((self.samples >= start) & (self.samples < stop)))


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    flags: list = ["external_loop", "buffered", "zerosize_ok"]
    for chunk in np.nditer(array, flags, buffersize=CHUNK_VOXELS):
        with np.errstate(over="ignore"):
            yield np.asarray(chunk, np.float32)


def _survey(chunks: Iterable[np.ndarray]) -> _Survey | None:
    """None if there is air, or only one value."""
    samples, low, high, inner, flat, flickers = [], np.inf, -np.inf, 0, 0, 0
    for chunk in chunks:
        values = chunk[np.isfinite(chunk) & (chunk > _PADDING_BELOW) & (chunk != _PADDING_PLUS_1024)]
        if values.size == 0:
            continue
        if np.mean(values < -500) > 0.005 and np.mean(values > 5000) < 0.2:
            return None
        low, high = min(low, float(values.min())), max(high, float(values.max()))
        samples.append(values[:: (values.size // _SAMPLES_PER_CHUNK) | 1].copy())
        before, value, after = values[:-2], values[1:-1], values[2:]
        is_inner = (value > low) & (value < high)  # fills and clipping are flat without being labels
        inner += int(np.count_nonzero(is_inner))
        flat += int(np.count_nonzero(is_inner & (value == after)))
        flickers += int(np.count_nonzero(is_inner & (before == after) & (np.abs(value - after) == 1)))
    if not low < high:
        return None
    return _Survey(np.concatenate(samples), low, high, flat / max(inner, 1), flickers / max(inner, 1))


def _other_scale(survey: _Survey) -> tuple[str, str] | None:
    """A crop or a masked scan has no air and is still in HU, so name only the known other scales."""
    low, high, share = survey.low, survey.high, survey.share
    unless_hu = f"{SCALE_CURE}, or --scale 1 0 if it is in HU"
    is_quiet_water = low < -1 and survey.samples.std() > _WIDEST_NORMALISED
    if max(-low, high) < 20 and not is_quiet_water:
        return ", as if scaled to 0-1 or normalised", unless_hu
    unmasked = survey.samples[survey.samples > low]
    dark, typical, bright, top = np.percentile(unmasked if unmasked.size else high, [10, 50, 90, 99])
    if low >= 0 and high <= 255:
        # A window puts air at or near 0 and tissue at mid grey. A stripped head has a fill, and is darker.
        is_brain = dark > 3 and bright <= _BRAIN_HU
        return (", as if scaled to 0-255", unless_hu) if high > 254 or (low < 4 and not is_brain) else None
    if share(900, 1200) > max(0.02, 2 * share(500, 800), 2 * share(1300, 1600)):
        return " with soft tissue near 1024, as in HU + 1024", "if so, give the scale with --scale 1 -1024"
    is_tissue = typical < 450 and bright - dark < 400 and top < 1500
    if (low >= 0 and not is_tissue) or share(5000, np.inf) > 0.2:
        return " with no air near -1000, as if uncalibrated", unless_hu
    return None
