"""The CPU kernel of the bilateral bank. `bank.bilateral_filters` is its definition.

numba is slow to import, so only `bank.py` imports this module, and only when a bank first runs.
"""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
from numpy import float32, int32, uint64

# A float32 with the bits of the integer (127 + t) * 2**23 is 2**t at whole t, and a straight line between
# (Schraudolph 1999). So exponents are kept in that fixed-point form.
_OCTAVE = 2**23
_EXPONENT_ZERO = float32(127 * _OCTAVE)
_EXPONENT_FLOOR = float32(87 * _OCTAVE)  # Weights below 2**-40 change nothing, and denormals are slow.
_GAIN = float32(1.5 / math.log(2) ** 2)  # The mean of _weight(t) / 2**t.
_FAST = {"contract", "nnan", "nsz"}


@numba.njit(fastmath=_FAST)
def _weight(exponent: float32) -> float32:
    """_GAIN * 2**t in seven vector instructions: three such broken lines, a third of an octave apart.

    The ripple is 0.7% from trough to crest. That moves a weighted mean by at most a quarter as much of
    the values' range: under half a grey level of 255.
    """
    bits = int32(max(exponent, _EXPONENT_FLOOR))
    return (
        int32(bits).view(float32)
        + float32(2 ** (-1 / 3)) * int32(bits + _OCTAVE // 3).view(float32)
        + float32(2 ** (-2 / 3)) * int32(bits + 2 * _OCTAVE // 3).view(float32)
    )


@numba.njit(nogil=True, error_model="numpy", fastmath=_FAST)
def _filter_rows(
    image: np.ndarray,
    guide: np.ndarray,
    unit: np.ndarray,
    radii: np.ndarray,
    space_rates: np.ndarray,
    range_rates: np.ndarray,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Fill rows `first` to `last`, counted through the batch. A rate turns a distance² into an exponent."""
    _, filters, height, width = out.shape
    pad = radii.max()
    columns = uint64(width)  # Unsigned indices spare the test for wrap-around, which stops vectorising.
    sums, weights = np.empty((filters, width), float32), np.empty((filters, width), float32)
    steps, squares = np.empty((4, width), float32), np.empty((4, width), float32)
    precision = np.empty(width, float32)
    for row in range(first, last):
        item, y = divmod(row, height)
        centre = uint64(pad)
        sums[:], weights[:] = 0, _GAIN
        for x in range(columns):
            precision[x] = float32(1) / (unit[item, y, x] * unit[item, y, x])
        # A neighbour goes with its three quarter turns: they share a spatial weight and one store.
        for dy in range(pad + 1):
            for dx in range(1, int(math.sqrt(pad * pad - dy * dy)) + 1):
                for turn, (down, right) in enumerate(((dy, dx), (dx, -dy), (-dy, -dx), (-dx, dy))):
                    near_y, near_x = y + pad + down, uint64(pad + right)
                    for x in range(columns):
                        steps[turn, x] = image[item, near_y, near_x + x] - image[item, y + pad, centre + x]
                    for x in range(columns):
                        contrast = guide[item, near_y, near_x + x] - guide[item, y + pad, centre + x]
                        squares[turn, x] = contrast * contrast * precision[x]
                distance2 = dy * dy + dx * dx
                for k in range(filters):
                    if distance2 > radii[k] * radii[k]:
                        continue
                    spatial, rate = _EXPONENT_ZERO + space_rates[k] * float32(distance2), range_rates[k]
                    for x in range(columns):
                        total, weight = sums[k, x], weights[k, x]
                        for turn in range(4):
                            share = _weight(spatial + rate * squares[turn, x])
                            total, weight = total + share * steps[turn, x], weight + share
                        sums[k, x], weights[k, x] = total, weight
        for k in range(filters):
            for x in range(columns):
                out[item, k, y, x] = image[item, y + pad, centre + x] + sums[k, x] / weights[k, x]


# numba caches beside this file, or else in the user's cache folder. If both are read-only it raises,
# and then each process compiles for itself.
with contextlib.suppress(RuntimeError):
    _filter_rows.enable_caching()


def run_kernel(
    image: np.ndarray,
    guide: np.ndarray,
    unit: np.ndarray,
    radii_px: list[int],
    sigmas_px: list[float],
    sigmas_range: list[float],
    threads: int,
) -> np.ndarray:
    """Filter `image` [B,H+2r,W+2r], padded by the largest radius r like `guide`, into [B,K,H,W].

    The threads are Python's: numba's own pool would compete with PyTorch's, and aborts after a fork.
    """
    batch, height, width = unit.shape
    out = np.empty((batch, len(radii_px), height, width), float32)
    rates = [
        (-0.5 * math.log2(math.e) * _OCTAVE / np.square(s)).astype(float32) for s in (sigmas_px, sigmas_range)
    ]
    fill = partial(_filter_rows, image, guide, unit, np.array(radii_px), rates[0], rates[1], out)
    bounds = [batch * height * share // threads for share in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(fill, bounds[1:], bounds[2:])
        fill(*bounds[:2])
        list(others)
    return out
