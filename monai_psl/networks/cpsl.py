"""cPSL's network: a U-Net on the four phases, told what the noise is like."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.noise import CELL_PX, MAP_CHANNELS, measure_noise

from .base import Denoiser

_LEVELS = 4  # the coarsest has one position for each cell of the noise maps
_MAX_WIDTH, _MAX_DEPTH = 512, 16
_HIDDEN = 32


def _convolutions(width: int, count: int) -> nn.Sequential:
    """Layers that start near the identity, so that a deep stack trains without residual additions."""
    layers = nn.Sequential()
    for _ in range(count):
        convolution = nn.Conv2d(width, width, 3, padding=1)
        with torch.no_grad():
            convolution.weight.mul_(0.5)[:, :, 1, 1].add_(torch.eye(width))
        layers.extend([convolution, nn.ReLU(inplace=True)])
    return layers


class CPSLNet(Denoiser):
    """Predicts a slice's noise, and the variance of that prediction, in units of the local noise level.

    Its inputs are differences between nearby pixels over that level. So one set of weights serves
    every dose, and the convolutions can run in reduced precision without moving HU.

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
        if (len(widths), len(encoder_depths), len(decoder_depths)) != (_LEVELS, _LEVELS, _LEVELS - 1):
            raise ValueError("CPSLNet takes four widths, four encoder depths and three decoder depths")
        if (
            not all(0 < width <= _MAX_WIDTH for width in widths)
            or max(*encoder_depths, *decoder_depths) > _MAX_DEPTH
        ):
            raise ValueError(f"CPSLNet takes widths from 1 to {_MAX_WIDTH} and depths up to {_MAX_DEPTH}")
        self.context = 2
        self.cell_px, self.map_channels = CELL_PX, MAP_CHANNELS
        self.from_slice = nn.Conv2d(6, widths[0], 3, padding=1)
        self.from_neighbours = nn.Conv2d(12, widths[0], 3, padding=1, bias=False)
        self.describe = nn.Sequential(nn.Conv2d(MAP_CHANNELS + 5, _HIDDEN, 1), nn.ReLU())
        self.to_fine_gains = nn.Conv2d(_HIDDEN, widths[0], 1)
        self.to_middle_gains = nn.Conv2d(_HIDDEN, widths[1], 1)
        self.to_coarse_bias = nn.Conv2d(_HIDDEN, widths[2], 1)
        steps = list(zip(widths[:-1], widths[1:], strict=True))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in steps)
        self.encode = nn.ModuleList(map(_convolutions, widths, encoder_depths))
        self.decode = nn.ModuleList(map(_convolutions, widths, decoder_depths))
        self.head = nn.Conv2d(widths[0], 8, 3, padding=1)
        for silent in (self.from_neighbours, self.to_fine_gains, self.to_middle_gains, self.head):
            nn.init.zeros_(silent.weight)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            noise = self._measured(image)
        rows, columns = image.shape[2:]
        middle = image.shape[1] // 2
        missing = [0, noise.shape[3] * self.cell_px - columns, 0, noise.shape[2] * self.cell_px - rows]
        padded = functional.pad(image, missing, mode="replicate")
        sigma_hu = functional.interpolate(noise[:, :1], scale_factor=self.cell_px / 2, mode="bilinear")
        per_sigma = 1 / sigma_hu.clamp(min=0.1)

        phases = functional.pixel_unshuffle(padded[:, middle : middle + 1], 2)
        block_hu = phases.mean(1, keepdim=True)
        before = functional.pad(block_hu, [1, 0, 1, 0], mode="replicate")
        differences = [phases - block_hu, block_hu - before[:, :, :-1, 1:], block_hu - before[:, :, 1:, :-1]]
        fine = self.from_slice(_scaled(torch.cat(differences, 1), per_sigma))
        present = image.new_zeros(image.shape[0], 3, 1, 1)
        if image.shape[1] > 1:
            changes = torch.stack([padded[:, 1], padded[:, 3], (padded[:, 0] + padded[:, 4]) / 2], 1)
            changes = changes - padded[:, 2:3]
            present = changes[:, :, 2::5].abs().amax([2, 3], keepdim=True).sign()
            fine = fine.add_(self.from_neighbours(_scaled(functional.pixel_unshuffle(changes, 2), per_sigma)))

        output = self._u_net(fine, self._description(noise, block_hu, present)).float()
        noise_hu = functional.pixel_shuffle(output[:, :4] * sigma_hu, 2)[:, :, :rows, :columns]
        variance = functional.pixel_shuffle((output[:, 4:].clamp(-7, 7) - 2).exp() * sigma_hu.square(), 2)
        return torch.cat([image[:, middle : middle + 1] - noise_hu, variance[:, :, :rows, :columns]], 1)

    def _description(self, noise: Tensor, block_hu: Tensor, present: Tensor) -> Tensor:
        """The noise, the tissue's density and which neighbours there are, as features at 1/8 size."""
        level = (noise[:, :1].clamp(min=1.0) / 30).log() / 2
        cells = torch.cat(
            [
                level,
                3 * noise[:, 1 : self.map_channels],
                present.expand(-1, -1, noise.shape[2], noise.shape[3]),
            ],
            1,
        )
        density = functional.avg_pool2d(block_hu, 4)
        densities = [(density / 1000).clamp(-1.1, 1.5), (density / 300).clamp(-1, 1)]
        described = torch.cat([functional.interpolate(cells, scale_factor=2.0)] + densities, 1)
        return self.describe(described.contiguous(memory_format=torch.channels_last))

    def _u_net(self, fine: Tensor, description: Tensor) -> Tensor:
        # The gains depend on the spectrum and the neighbours, which hardly vary over a slice.
        overall = description.mean([2, 3], keepdim=True)
        fine = self.encode[0](fine.relu_() * (1 + self.to_fine_gains(overall)))
        middle = self.encode[1](self.down[0](fine).relu_() * (1 + self.to_middle_gains(overall)))
        coarse = self.encode[2](self.down[1](middle).add_(self.to_coarse_bias(description)).relu_())
        coarsest = self.encode[3](self.down[2](coarse).relu_())
        coarse = self.decode[2](self.up[2](coarsest).add_(coarse))
        middle = self.decode[1](self.up[1](coarse).add_(middle))
        return self.head(self.decode[0](self.up[0](middle).add_(fine)))

    @torch.jit.unused
    def _measured(self, image: Tensor) -> Tensor:
        middle = image.shape[1] // 2
        return torch.cat([measure_noise(one[middle : middle + 1]).maps() for one in image])


def _scaled(differences: Tensor, per_sigma: Tensor) -> Tensor:
    """In units of the noise, with the strongest edges compressed so that they do not swamp the rest."""
    scaled = differences * per_sigma
    return (scaled * (scaled.abs() / 8 + 1).rsqrt()).contiguous(memory_format=torch.channels_last)
