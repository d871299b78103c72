"""Probabilistic self-learning, sized for a CPU and with the noise variance pinned to the measured noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks.base import Denoiser, check_size
from monai_psl.networks.layers import pointwise
from monai_psl.networks.layout import scaled
from monai_psl.networks.phases import merge_phases, split_phases
from monai_psl.networks.posterior import pinned_posterior
from monai_psl.noise import sigma_map
from monai_psl.noise.field import SPECTRUM


class PhaseDenoiser(Denoiser):
    """A denoiser that works on the four phases of ``(hu + offset) / scale``.

    In training, `NormalizeHUd` and `FourPhased` have made those, and `image` is ``[B, 4, H / 2, W / 2]``.
    Given a slice in HU, as every `Denoiser` can be, it repeats those two steps itself.

    The prediction is in HU and at full size. Its channels are the posterior mean, the posterior variance,
    the mean ``mu`` predicted from the other phases, and the noisy pixel's variance about ``mu``.
    """

    has_variance = True

    def __init__(self, offset: float, scale: float) -> None:
        super().__init__()
        self.offset, self.scale = float(offset), float(scale)

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if image.shape[1] == 4:
            hu = functional.pixel_shuffle(image, 2) * self.scale - self.offset
            return self._predict(image, hu, noise)
        return self._predict(split_phases((image + self.offset) / self.scale), image, noise)

    def _predict(self, phases: Tensor, hu: Tensor, noise: Tensor | None) -> Tensor:
        raise NotImplementedError


class MirroredPSL(PhaseDenoiser):
    """Predicts each phase from the other three with one branch, then weighs in the noisy pixel.

    Mirroring an image turns any phase into the upper left one, so one branch serves all four. It sees the
    other phases less their local mean, in units of the local noise.
    """

    def __init__(self, offset: float, scale: float) -> None:
        super().__init__(offset, scale)
        self.bands = (SPECTRUM.start, SPECTRUM.stop)

    def _predict(self, phases: Tensor, hu: Tensor, noise: Tensor | None) -> Tensor:
        maps = self.noise_maps(hu) if noise is None else noise
        rows, columns = hu.shape[2], hu.shape[3]
        sigma_hu = sigma_map(maps, (rows, columns))
        spectrum = maps[:, self.bands[0] : self.bands[1], 0, 0]

        others = _mirror([phases[:, [k ^ 1, k ^ 2, k ^ 3]] for k in range(4)])
        unit_hu = _mirror(list(split_phases(sigma_hu.clamp(min=0.1)).split(1, 1)))
        centre = _local_mean(others.mean(1, keepdim=True))
        raw = self._branch((others - centre) * (self.scale / unit_hu), spectrum.repeat(4, 1)).float()
        mean_hu = centre * self.scale - self.offset + unit_hu * raw[:, :1]
        deviation_hu = unit_hu * (functional.softplus(raw[:, 1:] + 1) + 0.02)
        predicted = _mirror(list(torch.cat([mean_hu, deviation_hu**2], 1).chunk(4)))
        predicted = merge_phases(torch.stack(predicted.chunk(4), 2).flatten(1, 2), rows, columns)
        return torch.cat(
            [pinned_posterior(hu, predicted[:, :1], predicted[:, 1:], sigma_hu**2), predicted], 1
        )

    def _branch(self, others: Tensor, spectrum: Tensor) -> Tensor:
        """From three phases to the fourth's mean and its deviation before Softplus, all in noise units."""
        raise NotImplementedError


class PSLNet(MirroredPSL):
    """The `psl` bundle's network: a few residual convolutions that are told the noise's spectrum.

    Args:
        width: channels of each layer.
        depth: number of layers.
        offset, scale: see `PhaseDenoiser`.
    """

    def __init__(
        self, *, width: int = 24, depth: int = 4, offset: float = 1000.0, scale: float = 2000.0
    ) -> None:
        super().__init__(offset, scale)
        check_size("width", width, 512)
        check_size("depth", depth, 32)
        self.first = nn.Conv2d(3, width, 5, padding=2)
        self.layers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth - 1))
        self.gains = nn.Sequential(
            nn.Linear(SPECTRUM.stop - SPECTRUM.start, 32), nn.SiLU(), nn.Linear(32, 2 * width)
        )
        self.head = pointwise(width, 2)
        nn.init.zeros_(self.head.weight)

    def _branch(self, others: Tensor, spectrum: Tensor) -> Tensor:
        gains = (1 + self.gains(3 * spectrum.sqrt() - 1))[:, :, None, None]
        if self.training:
            return self._convolve(others, gains)
        # One view's features stay in a CPU's cache, and those of all four do not.
        views, view_gains = others.chunk(4), gains.chunk(4)
        return torch.cat([self._convolve(views[k], view_gains[k]).contiguous() for k in range(4)])

    def _convolve(self, others: Tensor, gains: Tensor) -> Tensor:
        first_gains, last_gains = gains.chunk(2, 1)
        features = self.first(others.contiguous(memory_format=torch.channels_last)).mul_(first_gains)
        for layer in self.layers:
            features = layer(functional.relu(features)).add_(features)
        return self.head(scaled(features, last_gains))


def _local_mean(image: Tensor) -> Tensor:
    """Over what lies within the image of each 3 × 3 square. `avg_pool2d` gives the same, slowly."""
    return _sums_of_nine(image) / _sums_of_nine(torch.ones_like(image[:1]))


def _sums_of_nine(image: Tensor) -> Tensor:
    padded = functional.pad(image, [1, 1, 1, 1])
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]


def _mirror(views: list[Tensor]) -> Tensor:
    """Joins one view for each phase along the batch, mirrored to or from the upper left phase."""
    return torch.cat([views[0], views[1].flip(3), views[2].flip(2), views[3].flip(2, 3)])
