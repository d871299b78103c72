"""Probabilistic self-learning, sized for a CPU and with the noise variance pinned to the measured noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks.base import Denoiser, check_size
from monai_psl.networks.phases import merge_phases, split_phases
from monai_psl.networks.posterior import pinned_posterior
from monai_psl.noise import measure_noise, sigma_map
from monai_psl.noise.field import SPECTRUM


class PSLNet(Denoiser):
    """Predicts each of a slice's four phases from the other three, then weighs in the noisy pixel.

    Mirroring an image turns any phase into the upper left one, so one branch serves all four. It sees the
    other phases less their local mean, in units of the local noise, and is told the noise's spectrum.

    The prediction's channels are the posterior mean, the posterior variance, the mean ``mu`` predicted from
    the other phases, and the noisy pixel's variance about it, ``sigma_x^2 + sigma_e^2``.

    Args:
        width: channels of each layer.
        depth: number of layers.
    """

    has_variance = True

    def __init__(self, *, width: int = 24, depth: int = 4) -> None:
        super().__init__()
        check_size("width", width, 512)
        check_size("depth", depth, 32)
        self.bands = (SPECTRUM.start, SPECTRUM.stop)
        self.first = nn.Conv2d(3, width, 5, padding=2)
        self.layers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth - 1))
        self.gains = nn.Sequential(
            nn.Linear(SPECTRUM.stop - SPECTRUM.start, 32), nn.SiLU(), nn.Linear(32, 2 * width)
        )
        self.head = nn.Conv2d(width, 2, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        maps = self._measure(image) if noise is None else noise
        rows, columns = image.shape[2], image.shape[3]
        sigma = sigma_map(maps, (rows, columns))
        spectrum = maps[:, self.bands[0] : self.bands[1], 0, 0]

        phases, scales = split_phases(image), split_phases(sigma.clamp(min=0.1))
        others = _mirror([phases[:, [k ^ 1, k ^ 2, k ^ 3]] for k in range(4)])
        scale = _mirror(list(scales.split(1, 1)))
        centre = functional.avg_pool2d(others.mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
        raw = self._branch((others - centre) / scale, spectrum.repeat(4, 1)).float()
        deviation = scale * (functional.softplus(raw[:, 1:] + 1) + 0.02)
        predicted = _mirror(list(torch.cat([centre + scale * raw[:, :1], deviation**2], 1).chunk(4)))
        predicted = merge_phases(torch.stack(predicted.chunk(4), 2).flatten(1, 2), rows, columns)

        # The loss does not reach the posterior, so it needs no graph.
        fixed = predicted.detach()
        return torch.cat([pinned_posterior(image, fixed[:, :1], fixed[:, 1:], sigma**2), predicted], 1)

    def _branch(self, others: Tensor, spectrum: Tensor) -> Tensor:
        gains = (1 + self.gains(3 * spectrum.sqrt() - 1))[:, :, None, None].chunk(2, 1)
        features = self.first(others.contiguous(memory_format=torch.channels_last)) * gains[0]
        for layer in self.layers:
            features = features + layer(functional.relu(features))
        return self.head(features * gains[1])

    @torch.jit.unused
    def _measure(self, image: Tensor) -> Tensor:
        return measure_noise(image[:, 0]).maps()


def _mirror(views: list[Tensor]) -> Tensor:
    """Joins one view for each phase along the batch, mirrored to or from the upper left phase."""
    return torch.cat([views[0], views[1].flip(3), views[2].flip(2), views[3].flip(2, 3)])
