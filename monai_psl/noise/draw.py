"""Draw fresh noise like a scan's own."""

import functools
import math

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from monai_psl.errors import ScanError, UsageError

from .field import CELL_PX, MAP_CHANNELS, SLICE_CORRELATION, SPECTRUM, sigma_map
from .measure import measure_noise
from .spectrum import band_powers, polar_frequencies
from .streaks import STREAK_ANGLES, drawing_maps

_TILE_PX = 64
_LARGEST_SINGLE_TILE_PX = 96


def draw_noise(
    maps: Tensor, size: tuple[int, int], slices: int = 1, generator: torch.Generator | None = None
) -> Tensor:
    """Noise in HU, [batch, slices, *size], with the level, spectrum and streaks of `drawing_maps`.

    The `slices` are correlated as the scan's consecutive slices are.
    """
    white = _white((len(maps), slices, *size), maps, generator)
    if slices > 1:
        mixing = slice_mixing(maps[:, SLICE_CORRELATION, 0, 0], slices)
        white = (mixing @ white.flatten(2)).view_as(white)
    return _colour(white, maps)


def lower_dose(
    hu: Tensor, dose: float, positions_mm: ArrayLike | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """`hu`, [slices, rows, columns], as it would be at `dose` times its exposure.

    Quantum variance goes as 1 / dose, so the added variance is (1 / dose - 1) times the scan's own.
    """
    if not 0 < dose <= 1:
        raise UsageError(f"The dose is {dose}. Give a fraction above 0 and at most 1, such as 0.25.")
    field = measure_noise(hu, positions_mm)
    if field.level_hu == 0:
        raise ScanError("The scan has no measurable noise, so its dose is unknown. Use a real scan.")
    return hu + math.sqrt(1 / dose - 1) * draw_slices(drawing_maps(hu, field), hu.shape, generator)


def draw_slices(maps: Tensor, shape: tuple[int, ...], generator: torch.Generator | None = None) -> Tensor:
    """Noise in HU for consecutive slices, `shape`, each of which has `drawing_maps` of its own."""
    mixing = slice_mixing(maps[0, SLICE_CORRELATION, 0, 0], len(maps))
    white = (mixing @ _white(shape, maps, generator).flatten(1)).view(len(maps), 1, 1, *shape[1:])
    return torch.cat([_colour(one, own)[0] for one, own in zip(white, maps.split(1), strict=True)])


def slice_mixing(correlations: Tensor, slices: int) -> Tensor:
    """The matrix that gives independent slices these correlations at lags of 1, 2 and so on."""
    index = torch.arange(slices, device=correlations.device)
    by_lag = functional.pad(functional.pad(correlations, (1, 0), value=1.0), (0, slices))
    values, vectors = torch.linalg.eigh(by_lag[..., (index[:, None] - index).abs()])
    return functional.normalize(vectors * values.clamp(min=0).sqrt()[..., None, :], dim=-1)


def _white(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    device = like.device if generator is None else generator.device
    return torch.randn(shape, generator=generator, device=device).to(like.device)


def _colour(white: Tensor, maps: Tensor) -> Tensor:
    rows, columns = white.shape[2:]
    spectrum, streaks = maps[:, SPECTRUM, 0, 0], maps[:, MAP_CHANNELS:]
    if max(rows, columns) <= _LARGEST_SINGLE_TILE_PX:
        return _filter(white, spectrum, streaks.mean((2, 3))) * sigma_map(maps, (rows, columns))

    # Overlapping tiles filter the same white noise, so streaks run on from one tile to the next.
    hop, hop_cells = _TILE_PX // 2, _TILE_PX // 2 // CELL_PX
    padded = functional.pad(white, (0, -columns % hop, 0, -rows % hop))
    tiles = functional.pad(padded, (hop,) * 4).unfold(2, _TILE_PX, hop).unfold(3, _TILE_PX, hop)
    down, across = tiles.shape[2:4]
    streaks = functional.pad(streaks, (hop_cells // 2, _TILE_PX // CELL_PX) * 2, mode="replicate")
    streaks = functional.avg_pool2d(streaks, hop_cells)[:, :, :down, :across]
    coloured = _filter(tiles.permute(0, 2, 3, 1, 4, 5), spectrum[:, None, None], streaks.permute(0, 2, 3, 1))
    window = torch.hann_window(_TILE_PX, device=white.device)
    blocks = (coloured * torch.outer(window, window)).flatten(1, 2).flatten(2).transpose(1, 2)
    blended = functional.fold(blocks, padded.shape[2:], _TILE_PX, padding=hop, stride=hop)
    return blended[..., :rows, :columns] * sigma_map(maps, (rows, columns))


def _filter(white: Tensor, spectrum: Tensor, streaks: Tensor) -> Tensor:
    """Give [..., slices, rows, columns] a radial spectrum times an angular one, at unit variance."""
    rows, columns = white.shape[-2:]
    bands, angles, multiplicity = _bases(rows, columns, white.device)
    power = (spectrum @ bands) * (streaks @ angles)
    gain = (power / (power @ multiplicity)[..., None].clamp(min=1e-12)).sqrt()
    return torch.fft.irfft2(torch.fft.rfft2(white) * gain.unflatten(-1, (1, rows, -1)), s=(rows, columns))


@functools.lru_cache(maxsize=8)
def _bases(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Over the `rfft2` bins: each band's power, each angle's share, and the bin's part in the variance."""
    _, angle = polar_frequencies(rows, columns)
    offset = angle.flatten() * (STREAK_ANGLES / math.pi) - torch.arange(STREAK_ANGLES)[:, None]
    distance = ((offset + STREAK_ANGLES / 2) % STREAK_ANGLES - STREAK_ANGLES / 2).abs()
    multiplicity = torch.where(torch.fft.rfftfreq(columns) % 0.5 == 0, 1.0, 2.0).repeat(rows) / (
        rows * columns
    )
    bases = band_powers(rows, columns).flatten(1), (1 - distance).clamp(min=0), multiplicity
    return bases[0].to(device), bases[1].to(device), bases[2].to(device)
