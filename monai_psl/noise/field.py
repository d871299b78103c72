"""What is known about the noise in a run of slices."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .blur import enlarged
from .spectrum import BAND_CENTRES, BANDS, band_autocorrelations

CELL_PX = 16
#: A local mean below this is of air, whose noise a scanner often clips. Lung lies above it.
AIR_BELOW_HU = -950.0

# The channels of `NoiseField.maps`.
SIGMA = slice(0, 1)
DIRECTION = slice(1, 3)
SPECTRUM = slice(3, 3 + BANDS)
SLICE_CORRELATION = slice(3 + BANDS, 5 + BANDS)
SLICE_STEP = slice(5 + BANDS, 6 + BANDS)
MAP_CHANNELS = SLICE_STEP.stop


@dataclass(frozen=True)
class NoiseField:
    """Measured noise. The maps have one cell for each `CELL_PX` square of pixels.

    Attributes:
        sigma_hu: the local standard deviation, [slices, h, w]. Zero throughout if there is no noise.
        direction: the mean of (cos 2θ, sin 2θ) over the local spectrum, [slices, 2, h, w]. Zero is
            isotropic, and (-1, 0) is pure horizontal streaks.
        flatness: from 1 where a cell shows noise alone to 0 where it shows anatomy, [slices, h, w].
        flat_tissue: the same, but 0 in air and lung.
        level_weight: each cell's part in `level_hu`. Other cells count where flat tissue is lacking.
        spectrum: the share of the variance in each band of `BAND_CENTRES`.
        correlation_along_z: the noise's correlation one and two slices apart; zero for far slices.
        step_mm: the distance between neighbouring slices; zero if there are none.
        is_from_flat_cells: false where anatomy fills every cell, so that the noise could only be bounded.
    """

    sigma_hu: Tensor
    direction: Tensor
    flatness: Tensor
    flat_tissue: Tensor
    level_weight: Tensor
    spectrum: Tensor
    correlation_along_z: Tensor
    step_mm: float
    is_from_flat_cells: bool

    @property
    def level_hu(self) -> float:
        """The typical noise in flat tissue; 0 for an image without noise."""
        return float((self.sigma_hu * self.level_weight).sum() / self.level_weight.sum().clamp(min=1e-9))

    @property
    def pixel_correlation(self) -> float:
        """The noise's correlation between adjacent pixels."""
        return float(self.spectrum.cpu() @ band_autocorrelations()[:, 0, 1])

    @property
    def mean_frequency(self) -> float:
        """The mean frequency of the noise's variance, in cycles per pixel."""
        return float(self.spectrum.cpu() @ torch.tensor(BAND_CENTRES))

    @property
    def slice_correlation(self) -> float:
        """The noise's correlation between adjacent slices."""
        return float(self.correlation_along_z[0])

    @property
    def anisotropy(self) -> float:
        """The length of `direction` over the noise's power: about 0.3 in an abdomen, 1 in pure streaks."""
        power = self.sigma_hu.square() * self.flatness
        return float((self.direction.norm(dim=1) * power).sum() / power.sum().clamp(min=1e-9))

    def maps(self) -> Tensor:
        """All of it as channels, which is what a network is told: [slices, MAP_CHANNELS, h, w]."""
        slices, rows, columns = self.sigma_hu.shape
        step_mm = self.spectrum.new_tensor([self.step_mm])
        shared = torch.cat([self.spectrum, self.correlation_along_z, step_mm])[:, None, None]
        return torch.cat(
            [self.sigma_hu[:, None], self.direction, shared.expand(slices, -1, rows, columns)], 1
        )


def sigma_map(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """The noise level of each pixel, [batch, 1, *size], from `NoiseField.maps`."""
    # CELL_PX is spelt out because TorchScript cannot read a global.
    return enlarged(maps[:, :1], 16)[..., : size[0], : size[1]]
