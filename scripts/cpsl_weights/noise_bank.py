"""Back-projected noise of random scanners. It is slow to make, so each is used several times."""

from collections import deque
from typing import NamedTuple

import torch
from anatomy import SIZE_PX, SLICES
from torch import Tensor

from monai_psl.noise import Kernel, Scanner
from monai_psl.noise.chance import Chance
from monai_psl.noise.scanner import reconstructed_noise

_FRESH_SHARE = 0.3
_CAPACITY = 60
# The simulated scanner counts photons, so its noise is made at a usual level and then scaled.
_SIMULATED_HU = 40.0


class ScannerNoise(NamedTuple):
    noise: Tensor  # independent slices, of median deviation 1
    kernel: Kernel  # for pixels of 1 mm
    sharpness: float  # from 0, a soft kernel, to 1


class NoiseBank:
    def __init__(self) -> None:
        self.recent: deque[ScannerNoise] = deque(maxlen=_CAPACITY)

    def take(self, hu: Tensor, chance: Chance) -> ScannerNoise:
        """The noise of scanning this anatomy, or that of an earlier one, shuffled."""
        if chance(_FRESH_SHARE) or len(self.recent) < _CAPACITY // 4:
            self.recent.append(_scanned(hu, chance))
            return self.recent[-1]
        earlier = self.recent[chance.integer(0, len(self.recent) - 1)]
        signs = torch.tensor([chance.sign() for _ in range(SLICES)])[:, None, None]
        noise = signs * earlier.noise[chance.rng.permutation(SLICES)].rot90(chance.integer(0, 3), (1, 2))
        return earlier._replace(noise=noise)


def _scanned(hu: Tensor, chance: Chance) -> ScannerNoise:
    very_soft = chance(0.16)
    sharpness = 0.0 if very_soft else chance.uniform(0, 1) ** 1.2
    cutoff_per_px = chance.uniform(0.12, 0.24) if very_soft else 0.24 + 0.34 * sharpness
    boost = chance.uniform(0, 2 * sharpness) if chance(0.7) else 0.0
    kernel = Kernel(cutoff_per_px, boost, chance.uniform(2, 3 + 4 * sharpness))
    if chance(0.02):
        return ScannerNoise(torch.randn(hu.shape, generator=chance.generator), kernel, sharpness)

    starved = chance(0.2)
    scanner = Scanner(
        water_per_mm=chance.uniform(0.023, 0.038) if starved else chance.uniform(0.01, 0.025),
        bowtie=chance.uniform(0, 3),
        modulation=0 if starved else chance.uniform(0, 0.7),
        view_blur=chance.uniform(0, 0.28),
    )
    # A stack shows part of a body, so it is made to attenuate as a whole, oval one would.
    axis, height = torch.linspace(-1, 1, SIZE_PX), chance.uniform(*((0.3, 0.8) if starved else (0.6, 1.2)))
    body = (hu + 1000) * (3.5 - 2.5 * torch.hypot(axis, axis[:, None] / height)).clamp(0, 1) - 1000
    noise = reconstructed_noise(body, 1.0, _SIMULATED_HU, kernel, 0.0, scanner, chance.generator)
    return ScannerNoise(noise / _SIMULATED_HU, kernel, sharpness)
