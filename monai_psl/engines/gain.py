"""How much better one set of weights is than another, with no reference, and how sure that is.

For noise n of covariance Σ, Stein's unbiased risk estimate (SURE) of an output f(y) is

    |f(y) - y|² + 2 E[n · J n] - trace Σ,        J n = (f(y + ε n) - f(y)) / ε

Two sets of weights see the same pixels and the same draw of n, so the last term cancels and most of the
chance does. What is left is measured over tiles. The estimate is only as right as Σ, which was measured
on the scan, and training was fitted to that same Σ. So the uncertainty also allows for its error.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from scipy import stats
from torch import Tensor

#: The sums that are kept for each tile, output and kind of tissue. Z is the change, in noise units.
PIXELS, ERROR, COARSE_DIVERGENCE, FINE_DIVERGENCE, NOISE, NOISE_LEFT, SHIFT, ABS_Z, SQUARED_Z = range(9)
#: The outputs are the estimate of lowest error and the one that levels use.
ESTIMATE = 0
#: The kinds of tissue. The last is whatever lies so near -1024 HU that its noise is clipped.
SOFT, OTHER, CLIPPED = range(3)

# By how much the measured variance may be wrong. Coarse noise is hard to tell from anatomy.
_COARSE_VARIANCE_ERROR, _FINE_VARIANCE_ERROR = 0.35, 0.12
# The measurement is least sure in streaks. From an abdomen's anisotropy up, those errors grow at this rate.
_USUAL_ANISOTROPY, _ERROR_GROWTH = 0.35, 5.0
# Past this, drawn noise is too unlike the scan's streaks for any allowance.
_MOST_ANISOTROPY = 0.7
# SURE holds for Gaussian noise, of which the mean size is 0.8 of the deviation.
_LEAST_GAUSSIANITY = 0.76
# One-sided, and on top of the worst case above.
_CONFIDENCE = 0.95
_LEAST_ERROR = 0.08  # of the noise's variance, which is a gain of 11 dB
_FEWEST_TILES = 2
_UNKNOWN_DB = 99.0
_NEGLIGIBLE_DB = 0.01
_CONTRAST_THAT_MAY_BE_LOST = 0.02


@dataclass(frozen=True)
class Scores:
    """One set of weights on the held-out pixels.

    Attributes:
        tiles: ``[tile, output, tissue, sum]``. With references, ERROR is the whole error.
        findings_kept: ``[lesions or specks, output]``, the share of their inserted contrast.
        anisotropy: of the noise, from 0 to 1 in pure streaks.
    """

    tiles: Tensor
    findings_kept: Tensor
    referenced: bool
    anisotropy: float = 0.0

    @property
    def noise_removed(self) -> float:
        """The share of the noise's deviation that the estimate is rid of."""
        return float(self._noise_removed()[ESTIMATE])

    @property
    def findings_kept_at_level(self) -> Tensor:
        """`findings_kept` where half the noise is removed. Else the weakest weights would look best."""
        return 1 - (1 - self.findings_kept) * 0.5 / self._noise_removed().clamp(min=0.5)

    @property
    def shift_hu(self) -> float:
        """The estimate's mean difference from the input."""
        sums = self._in_soft_tissue()[ESTIMATE]
        return float(sums[SHIFT] / sums[PIXELS].clamp(min=1e-9))

    @property
    def gaussianity(self) -> float:
        """The mean size of what the estimate removes, over its deviation. Heavy tails lower it."""
        sums = self._in_soft_tissue()[ESTIMATE]
        return float(sums[ABS_Z] / (sums[SQUARED_Z] * sums[PIXELS]).sqrt())

    def _noise_removed(self) -> Tensor:
        sums = self._in_soft_tissue()
        return 1 - (sums[:, NOISE_LEFT] / sums[:, NOISE].clamp(min=1e-9)).sqrt()

    def _in_soft_tissue(self) -> Tensor:
        """Or everywhere, if there is hardly any."""
        sums = self.tiles.sum(0)
        pixels = sums[ESTIMATE, :, PIXELS]
        return sums[:, SOFT] if pixels[SOFT] > 0.05 * pixels.sum() else sums.sum(1)


@dataclass(frozen=True)
class Gain:
    """The fall in squared error from the starting weights to others.

    Attributes:
        db: positive if the error fell.
        uncertainty_db: the allowance for chance, plus that for a wrong noise measurement.
        drawback: what got worse although the error as a whole may not have; or empty.
    """

    db: float
    uncertainty_db: float
    drawback: str = ""

    @property
    def is_sure(self) -> bool:
        return self.db - self.uncertainty_db >= _NEGLIGIBLE_DB and not self.drawback

    def __str__(self) -> str:
        if self.uncertainty_db >= _UNKNOWN_DB:
            return f"{self.db:+.2f} dB, on too few pixels to tell"
        return f"{self.db:+.2f} ± {self.uncertainty_db:.2f} dB"

    @classmethod
    def between(cls, start: Scores, other: Scores) -> Gain:
        if not (other.tiles.isfinite().all() and other.findings_kept.isfinite().all()):
            return cls(-_UNKNOWN_DB, 0.0, "gave values that are not finite")
        db, chance_db, bias_db = _compare(start, other, ESTIMATE, slice(CLIPPED))
        parts = {
            "may be worse in soft tissue": _compare(start, other, ESTIMATE, slice(OTHER)),
            "may be worse at the default level": _compare(start, other, -1, slice(CLIPPED)),
        }
        drawbacks = [name for name, (part_db, _, bias) in parts.items() if part_db - bias < -_NEGLIGIBLE_DB]
        lost = start.findings_kept_at_level - other.findings_kept_at_level
        # Specks must show at any level. Faint lesions are the second estimate's to keep, if there is one.
        if max(lost[0, -1], lost[1].max()) > _CONTRAST_THAT_MAY_BE_LOST:
            drawbacks.append("keep less of faint lesions or specks")
        if not start.referenced and start.gaussianity < _LEAST_GAUSSIANITY:
            drawbacks.insert(0, "cannot be judged in noise of such heavy tails without references")
        if start.anisotropy > _MOST_ANISOTROPY:
            drawbacks.insert(0, "cannot be judged in such heavy streaks without references")
        return cls(db, min(chance_db + bias_db, _UNKNOWN_DB), drawbacks[0] if drawbacks else "")


def _compare(start: Scores, other: Scores, output: int, tissues: slice) -> tuple[float, float, float]:
    """The gain, the allowance for chance and that for bias, all in dB."""
    before, after = (scores.tiles[:, output, tissues].double() for scores in (start, other))
    change = before - after
    falls, pixels = _risk(change).sum(1), before[..., PIXELS].sum(1)
    if pixels.sum() == 0:
        return 0.0, 0.0, 0.0
    fall, total = float(falls.sum()), before.sum(0)
    error_before = float(total[:, ERROR].sum())
    if not start.referenced:
        # The whole error is a small difference of large sums, so it needs a floor.
        floor = total[:, NOISE_LEFT].maximum(_LEAST_ERROR * total[:, NOISE])
        error_before = float((_risk(total) - total[:, NOISE]).maximum(floor).sum())
        error_before = max(error_before, fall + float(after[..., NOISE_LEFT].sum()))
    error_after = max(error_before - fall, 1e-9)

    # Tiles are of unequal weight, so this is the standard error of a ratio, at their effective number.
    count = float(pixels.sum() ** 2 / pixels.square().sum())
    chance = math.inf
    if count >= _FEWEST_TILES:
        scatter = float((falls - pixels * fall / pixels.sum()).square().sum())
        chance = stats.t.ppf(_CONFIDENCE, count - 1) * math.sqrt(scatter * count / (count - 1))
    moved = change.sum(0).abs().sum(0)
    bias = 2 * (
        _COARSE_VARIANCE_ERROR * moved[COARSE_DIVERGENCE] + _FINE_VARIANCE_ERROR * moved[FINE_DIVERGENCE]
    )
    bias *= 1 + _ERROR_GROWTH * max(0.0, start.anisotropy - _USUAL_ANISOTROPY)
    if tissues.stop == CLIPPED:
        # Where noise is clipped SURE does not hold, so a change there is never a gain, and may be a loss.
        bias += _risk((start.tiles - other.tiles)[:, output, CLIPPED]).sum().abs()

    def gain_db(allowance: float) -> float:
        return 10 * math.log10(max(error_before, 1e-9) / min(error_after + allowance, 1e300))

    return gain_db(0), gain_db(float(bias)) - gain_db(float(bias) + chance), gain_db(0) - gain_db(float(bias))


def _risk(sums: Tensor) -> Tensor:
    return sums[..., ERROR] + 2 * (sums[..., COARSE_DIVERGENCE] + sums[..., FINE_DIVERGENCE])


def add_up(tiles: list[Tensor], keys: list[Tensor]) -> Tensor:
    """One row for each distinct key."""
    unique, rows = torch.cat(keys).unique(return_inverse=True)
    return tiles[0].new_zeros(len(unique), *tiles[0].shape[1:]).index_add_(0, rows, torch.cat(tiles))
