"""Any 2D image-to-image network, such as MONAI's UNet or SegResNet, as a `Denoiser`.

The adapters have no parameters, so an optimizer of the inner network's trains all that there is.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks.any_size import AnySize
from monai_psl.networks.base import Denoiser
from monai_psl.networks.psl import MirroredPSL
from monai_psl.noise import sigma_map
from monai_psl.noise.blur import gaussian_blur


class ResidualAdapter(Denoiser):
    """The network predicts the noise, in units of its local level. What it removes has no local mean.

    One input channel is the slice; three or five are the slice among its neighbours. A second output
    channel, if there is one, learns the error's log variance.

    Args:
        offset, scale: the network is given ``(hu + offset) / scale``. With a scale of 0, the default, it is
            given the slice less its local mean, in noise units, which serves every dose and learns faster.
    """

    def __init__(self, network: nn.Module, *, offset: float = 0.0, scale: float = 0.0) -> None:
        super().__init__()
        self.inner = AnySize(network)
        if self.inner.in_channels not in (1, 3, 5):
            raise ValueError(
                f"in_channels must be 1, or 3 or 5 with neighbours, not {self.inner.in_channels}"
            )
        self.offset, self.scale = float(offset), float(scale)
        self.context, self.has_variance = self.inner.in_channels // 2, self.inner.out_channels > 1

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        middle = image[:, image.shape[1] // 2, None]
        sigma_hu = sigma_map(
            self.noise_maps(middle) if noise is None else noise, (image.shape[2], image.shape[3])
        )
        if self.scale > 0:
            features = (image + self.offset) / self.scale
        else:
            features = _compressed((image - _local_mean(middle)) / sigma_hu.clamp(min=0.1))
        output = self.inner(features.expand(-1, self.inner.in_channels, -1, -1)).float()
        removed = output[:, :1] - _local_mean(output[:, :1])
        estimate = middle - 0.5 * sigma_hu * removed
        if not self.has_variance:
            return estimate
        return torch.cat([estimate, (output[:, 1:2].clamp(-7, 7) - 1).exp() * sigma_hu.square()], 1)


class PSLAdapter(MirroredPSL):
    """The network is `MirroredPSL`'s branch: it predicts a phase that it is never shown.

    With three input channels it gets the other phases. With four, or with one at full size, the hidden
    phase is zero. A second output channel learns the variance, which otherwise follows the local contrast.
    """

    def __init__(self, network: nn.Module, *, offset: float = 1000.0, scale: float = 2000.0) -> None:
        super().__init__(offset, scale)
        self.inner = AnySize(network)
        if self.inner.in_channels not in (1, 3, 4):
            raise ValueError(f"in_channels must be 1, or 3 or 4 for phases, not {self.inner.in_channels}")

    def _branch(self, others: Tensor, spectrum: Tensor) -> Tensor:
        features = _compressed(others)
        if self.inner.in_channels != 3:
            features = torch.cat([torch.zeros_like(features[:, :1]), features], 1)
        if self.inner.in_channels == 1:
            output = self.inner(functional.pixel_shuffle(features, 2))[:, :, ::2, ::2].float()
        else:
            output = self.inner(features).float()
        # The mean of the four adjacent pixels, which the network only has to correct.
        before = functional.pad(others, [1, 0, 1, 0], mode="replicate")
        adjacent = (others[:, :1] + others[:, 1:2] + before[:, :1, 1:, :-1] + before[:, 1:2, :-1, 1:]) / 4
        mean = adjacent + 0.5 * output[:, :1]
        if self.inner.out_channels > 1:
            return torch.cat([mean, output[:, 1:2]], 1)
        contrast = functional.avg_pool2d(
            others.square().mean(1, keepdim=True), 3, 1, 1, count_include_pad=False
        )
        return torch.cat([mean, 0.5 * (1 + contrast).sqrt() - 1], 1)


def _local_mean(image: Tensor) -> Tensor:
    return gaussian_blur(image, (3.5, 3.5), "replicate")


def _compressed(in_noise_units: Tensor) -> Tensor:
    """Strong edges must not swamp the statistics of a network's normalization layers."""
    return 2 * torch.log1p(in_noise_units.abs() / 2) * in_noise_units.sign()
