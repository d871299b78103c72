"""The network of the Noise2Void baseline (Krull et al. 2019)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks.base import Denoiser, check_size

_DETAIL_SCALE_HU = 100.0
_LEVEL_SCALE_HU = 1000.0


class Noise2VoidUNet(Denoiser):
    """MONAI's U-Net, which corrects the mean of each pixel's eight neighbours.

    Starting from that mean keeps CT numbers right after a short training. A residual on the pixel itself
    would hand its noise straight back, because only masked pixels are trained.
    """

    needs_noise = False

    def __init__(self, width: int = 24) -> None:
        from monai.networks.nets import UNet  # late, so that the other networks load without MONAI

        super().__init__()
        check_size("width", width, 256)
        channels = (width, width, 2 * width, 3 * width)
        unet = UNet(2, 2, width, channels, strides=(1, 2, 2), act="leakyrelu", norm=None)  # type: ignore[arg-type]
        head = nn.Conv2d(width, 1, 1)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        self.unet = nn.Sequential(unet, nn.LeakyReLU(), head)

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        rows, columns = image.shape[-2:]
        box = functional.avg_pool2d(functional.pad(image, (1, 1, 1, 1), mode="replicate"), 3, 1)
        neighbours = (9 * box - image) / 8
        features = torch.cat([(image - neighbours) / _DETAIL_SCALE_HU, neighbours / _LEVEL_SCALE_HU], 1)
        correction = self.unet(functional.pad(features, (0, -columns % 4, 0, -rows % 4), mode="replicate"))
        return neighbours + _DETAIL_SCALE_HU * correction[..., :rows, :columns].float()
