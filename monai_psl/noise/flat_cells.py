"""Which cells show noise alone."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .cells import Cells, cell_transform
from .field import AIR_BELOW_HU
from .fitting import level_and_direction
from .weighting import local_mean, low_end, rise

_ANATOMY_BELOW = 0.07  # cycles per pixel
_SILENT_HU = 0.35  # just above the noise of rounding to whole HU
_TISSUE_ABOVE_HU = -500.0
# Coarse over fine power. The softest head kernels reach 18, and cells with edges far more.
_COARSEST_NOISE = (25.0, 45.0)


class FlatCells:
    """A first choice of flat cells, made before the spectrum is known. Every map is [slices, h, w].

    Attributes:
        body: from 0 to 1, where a cell can be measured and is not air.
        tissue_first, body_first: weights by which tissue counts before lung, and both before air.
        first_choice: the weights of the cells with least coarse power.
        none_flat: from 0 to 1, whether even those are full of anatomy, as in masked lungs or a small limb.
    """

    def __init__(self, cells: Cells, positions_mm: np.ndarray) -> None:
        self.cells, self.positions_mm = cells, positions_mm
        self.transform = cell_transform(cells.power.device)
        self._coarse_bins = self.transform.radius < _ANATOMY_BELOW
        self._fine_bins = (self.transform.radius > 2 * _ANATOMY_BELOW).float()
        self._coarse_power = cells.power @ (self._coarse_bins / self._coarse_bins.sum())
        self.fine_power = (cells.power @ (self._fine_bins / self._fine_bins.sum())).clamp(min=1e-6)
        self._silent = self.fine_power < _SILENT_HU**2
        self._noise_like = cells.usable * ~self._silent * rise(cells.gaussianity, 0.66, 0.74)
        self.is_tissue, is_body = cells.mean_hu > _TISSUE_ABOVE_HU, cells.mean_hu > AIR_BELOW_HU
        self.tissue_first, self.body_first = (
            torch.where(self.is_tissue, 1.0, 0.05),
            torch.where(is_body, 1.0, 0.2),
        )
        self.body = cells.usable * ~self._silent * is_body

        coarseness = self._coarse_power / self.fine_power
        candidates = self._noise_like * self.tissue_first + 1e-4 * self.body
        chosen = candidates * (1 - rise(coarseness / low_end(coarseness, candidates), 2.5, 7.0))
        self._textured = self._find_textured()
        lacks_tissue = 1 - rise((chosen * self.is_tissue * (1 - self._textured)).sum(), 3, 10)
        doubtful = is_body * torch.where(self.is_tissue, self._textured, lacks_tissue)
        self.first_choice = chosen
        shares = chosen / chosen.sum().clamp(min=1e-12)
        too_coarse = rise((shares * coarseness).sum(), *_COARSEST_NOISE)
        too_few = 1 - rise(chosen.sum(), 0.5, 1.5)
        self.none_flat = rise((shares * doubtful).sum(), 0.2, 0.4).maximum(too_coarse).maximum(too_few)

    def flatness(self, local: Tensor, expected_power: Tensor) -> Tensor:
        """From 1 where the coarse power is no more than noise of this spectrum explains, to 0.

        Args:
            local: each cell's `level_and_direction`.
        """
        coarse_variance = self._coarse_power / expected_power[self._coarse_bins].mean()
        flatness = self._noise_like * (1 - rise(coarse_variance / local[:, 0].square(), 2.0, 6.0))
        flatness = flatness * (1 - self._stands_out(local, flatness))
        return flatness * (1 - self.none_flat * self._textured * self.is_tissue)

    def outweigh_silent_ones(self, weight: Tensor, far_too_quiet: Tensor) -> bool:
        """Whether flat cells of this weight outvote those without noise. The background has no vote."""
        mean_hu, silent = self.cells.mean_hu, self._silent | far_too_quiet
        background = (mean_hu - mean_hu[:, :1, :1]).abs() < _SILENT_HU
        votes = self.cells.usable * self.tissue_first
        against = torch.maximum((votes * (silent & ~background)).sum(), 0.005 * (votes * ~silent).sum())
        return bool(weight.sum() > against)

    def _find_textured(self) -> Tensor:
        """1 for a cell much rougher than the smoothest parts of those around it, unless among streaks."""
        direction = level_and_direction(self.cells, self.transform, self._fine_bins)[:, 1:]
        values = torch.cat([self.cells.least_roughness_hu[:, None].log(), direction], 1)
        around = local_mean(values, self.body, self.positions_mm)
        streaks = rise(torch.hypot(around[:, 1], around[:, 2]), 0.45, 0.65)
        return rise(self.cells.roughness_hu / around[:, 0].exp(), 1.35, 1.7) * (1 - streaks)

    def _stands_out(self, local: Tensor, flatness: Tensor) -> Tensor:
        """1 for a cell of fine anatomy, which has little coarse power but far more than the noise around it.

        Noise may stand out too: then the cells beside it are flat, or share the direction of its streaks.
        """
        amplitude = local[:, 0]
        flat_nearby = functional.avg_pool2d(flatness, 3, stride=1, padding=1, count_include_pad=False)
        weight = flatness * self.body_first * flat_nearby / amplitude
        around = local_mean(local, weight, self.positions_mm, width_cells=2.0)
        along_streaks = rise((local[:, 1:] * around[:, 1:]).sum(1), 0.15, 0.45)
        allowed = around[:, 0].clamp(min=1e-3) * (1 + flat_nearby**2 + 4 * along_streaks)
        return rise(amplitude / allowed, 1.25, 1.8)
