"""The network of cPSL models in format 1: a U-Net on one slice, after a fixed fusion of its neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.noise import CELL_PX
from monai_psl.noise.field import SPECTRUM

from .base import Denoiser
from .layers import check_u_net, compressed, near_identity_layers
from .slice_fusion import SliceFusion

_HIDDEN = 32


class CPSLNet(Denoiser):
    """Predicts a slice's noise, and the variance of that prediction, in units of the local noise level.

    Its inputs are differences between nearby pixels over that level. So one set of weights serves
    every dose, and the convolutions can run in reduced precision without moving HU. Given five slices,
    it denoises their `SliceFusion`.

    Args:
        widths: channels at 1/2, 1/4, 1/8 and 1/16 of the slice's size.
        encoder_depths: 3×3 convolutions at each size on the way down.
        decoder_depths: 3×3 convolutions at the three finer sizes on the way up, finest first.
    """

    has_variance = True

    def __init__(
        self,
        widths: Sequence[int] = (32, 48, 64, 96),
        encoder_depths: Sequence[int] = (0, 1, 2, 4),
        decoder_depths: Sequence[int] = (1, 2, 2),
    ) -> None:
        super().__init__()
        check_u_net(widths, encoder_depths, decoder_depths)
        self.context = 2
        self.cell_px, self.map_channels = CELL_PX, SPECTRUM.stop
        self.fuse = SliceFusion()
        self.from_slice = nn.Conv2d(6, widths[0], 3, padding=1)
        self.describe = nn.Sequential(nn.Conv2d(SPECTRUM.stop + 2, _HIDDEN, 1), nn.ReLU())
        self.to_fine_gains = nn.Conv2d(_HIDDEN, widths[0], 1)
        self.to_middle_gains = nn.Conv2d(_HIDDEN, widths[1], 1)
        self.to_coarse_bias = nn.Conv2d(_HIDDEN, widths[2], 1)
        steps = list(zip(widths[:-1], widths[1:], strict=True))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in steps)
        self.encode = nn.ModuleList(map(near_identity_layers, widths, encoder_depths))
        self.decode = nn.ModuleList(map(near_identity_layers, widths, decoder_depths))
        self.head = nn.Conv2d(widths[0], 8, 3, padding=1)
        for silent in (self.to_fine_gains, self.to_middle_gains, self.head):
            nn.init.zeros_(silent.weight)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            noise = self.noise_maps(image)
        rows, columns = image.shape[2:]
        missing = [0, noise.shape[3] * self.cell_px - columns, 0, noise.shape[2] * self.cell_px - rows]
        image = functional.pad(image, missing, mode="replicate")
        sigma_hu = functional.interpolate(noise[:, :1], scale_factor=self.cell_px / 2, mode="bilinear")
        if image.shape[1] > 1:
            image, sigma_hu = self.fuse(image, sigma_hu, noise)

        phases = functional.pixel_unshuffle(image, 2)
        block_hu = phases.mean(1, keepdim=True)
        before = functional.pad(block_hu, [1, 0, 1, 0], mode="replicate")
        down, across = block_hu - before[:, :, :-1, 1:], block_hu - before[:, :, 1:, :-1]
        fine = self.from_slice(_scaled(torch.cat([phases - block_hu, down, across], 1), sigma_hu))
        output = self._u_net(fine, self._description(noise, block_hu, sigma_hu)).float().contiguous()

        # A constant region, such as the corners around the field of view, has no noise to remove.
        variation_hu = functional.avg_pool2d(down.abs() + across.abs(), 4)
        sigma_hu = torch.minimum(sigma_hu, functional.interpolate(20 * variation_hu, scale_factor=4.0))
        # Beside edges many times the noise, sharpness is worth more than the little noise that shows there.
        edges = (variation_hu / functional.avg_pool2d(sigma_hu, 4).clamp(min=0.1) / 3 - 1).clamp(0, 1)
        eased = 1 - 0.22 * functional.interpolate(edges, scale_factor=4.0, mode="bilinear")
        estimate = phases - output[:, :4] * (sigma_hu * eased)
        variance = (output[:, 4:].clamp(-7, 7) - 2).exp() * sigma_hu.square()
        return functional.pixel_shuffle(torch.cat([estimate, variance], 1), 2)[:, :, :rows, :columns]

    def _description(self, noise: Tensor, block_hu: Tensor, sigma_hu: Tensor) -> Tensor:
        """The noise and the tissue's density, as features at 1/8 size."""
        level = (functional.avg_pool2d(sigma_hu, 4).clamp(min=1.0) / 30).log() / 2
        shape = functional.interpolate(3 * noise[:, 1 : self.map_channels], scale_factor=2.0)
        density = functional.avg_pool2d(block_hu, 4)
        parts = [level, shape, (density / 1000).clamp(-1.1, 1.5), (density / 300).clamp(-1, 1)]
        return self.describe(torch.cat(parts, 1).contiguous(memory_format=torch.channels_last))

    def _u_net(self, fine: Tensor, description: Tensor) -> Tensor:
        # The gains depend on the spectrum, which hardly varies over a slice.
        overall = description.mean([2, 3], keepdim=True)
        fine = self.encode[0](fine.relu_() * (1 + self.to_fine_gains(overall)))
        middle = self.encode[1](self.down[0](fine).relu_() * (1 + self.to_middle_gains(overall)))
        coarse = self.encode[2](self.down[1](middle).add_(self.to_coarse_bias(description)).relu_())
        coarsest = self.encode[3](self.down[2](coarse).relu_())
        coarse = self.decode[2](self.up[2](coarsest).add_(coarse))
        middle = self.decode[1](self.up[1](coarse).add_(middle))
        return self.head(self.decode[0](self.up[0](middle).add_(fine)))


def _scaled(differences: Tensor, sigma_hu: Tensor) -> Tensor:
    return compressed(differences / sigma_hu.clamp(min=0.1)).contiguous(memory_format=torch.channels_last)
