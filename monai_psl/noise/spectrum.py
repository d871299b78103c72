"""The radial noise power spectrum, as each band's share of the variance."""

import functools

import torch
from torch import Tensor

# Cycles per pixel. Power is linear between them, and falls to zero at 0 as back-projection's ramp does.
BAND_CENTRES = (0.09, 0.15, 0.21, 0.28, 0.35, 0.43, 0.51, 0.6, 0.71)
BANDS = len(BAND_CENTRES)
_GRID_PX = 64


def polar_frequencies(rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Radius in cycles per pixel, and angle from the x axis, of each `rfft2` bin."""
    vertical, horizontal = torch.fft.fftfreq(rows)[:, None], torch.fft.rfftfreq(columns)
    return torch.hypot(vertical, horizontal), torch.atan2(vertical, horizontal)


@functools.lru_cache(maxsize=8)
def band_powers(rows: int, columns: int) -> Tensor:
    """Each band's power on the `rfft2` grid, scaled to unit variance: [BANDS, rows, columns // 2 + 1]."""
    radius, _ = polar_frequencies(rows, columns)
    knots = torch.tensor((0.0, *BAND_CENTRES, 1.0))[:, None, None]
    rising = (radius - knots[:-2]) / (knots[1:-1] - knots[:-2])
    falling = (knots[2:] - radius) / (knots[2:] - knots[1:-1])
    powers = torch.minimum(rising, falling).clamp(min=0)
    return powers / torch.fft.irfft2(powers, s=(rows, columns))[:, :1, :1].clamp(min=1e-9)


@functools.cache
def band_autocorrelations() -> Tensor:
    """Each band's autocorrelation, indexed by row and column lag; negative lags wrap."""
    return torch.fft.irfft2(band_powers(_GRID_PX, _GRID_PX), s=(_GRID_PX, _GRID_PX))


def anatomy_autocorrelation() -> Tensor:
    """The same for tissue, whose power falls as the cube of frequency."""
    radius, _ = polar_frequencies(_GRID_PX, _GRID_PX)
    autocorrelation = torch.fft.irfft2((radius**2 + 0.03**2) ** -1.5 * torch.exp(-((radius / 0.3) ** 2)))
    return autocorrelation / autocorrelation[0, 0]
