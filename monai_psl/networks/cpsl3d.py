"""cPSL's network: a U-Net on the four phases of five slices, told what the noise is like."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.noise import CELL_PX
from monai_psl.noise.field import MAP_CHANNELS, SLICE_STEP, SPECTRUM

from .base import Denoiser
from .layers import check_u_net, compressed, near_identity_layers, padding_at, pointwise
from .layout import in_planes, joined_channels_last, scaled
from .phases import merge_phases, split_even

_OWN_CHANNELS, _NEIGHBOURS = 6, 4


class CPSL3DNet(Denoiser):
    """Predicts a slice's noise from its own pixels and those of two neighbours on each side.

    It sees differences between pixels in units of the local noise, and never the noise's absolute level.
    So it treats a head at 3 HU as it does an abdomen at 30, and reduced precision cannot move HU.

    The prediction's channels are the estimate of least error, its error variance, and a second estimate that
    keeps what may be a faint lesion.

    Args:
        widths: channels at 1/2, 1/4, 1/8 and 1/16 of the slice's size.
        encoder_depths: convolutions at each size on the way down.
        decoder_depths: convolutions at the three finer sizes on the way up, finest first.
        kernels_px: their side at each size, 2 or 3. Those of 2 go in pairs, the head among the finest.
    """

    has_variance = True
    keeps_lesions = True

    def __init__(
        self,
        widths: Sequence[int] = (32, 48, 64, 96),
        encoder_depths: Sequence[int] = (0, 1, 2, 4),
        decoder_depths: Sequence[int] = (1, 2, 2),
        kernels_px: Sequence[int] = (3, 3, 3, 3),
    ) -> None:
        super().__init__()
        check_u_net(widths, encoder_depths, decoder_depths)
        _check_kernels(kernels_px, encoder_depths, decoder_depths)
        self.context = 2
        self.cell_px, self.bands, self.step = CELL_PX, (SPECTRUM.start, SPECTRUM.stop), SLICE_STEP.start
        self.from_slices = nn.Conv2d(_OWN_CHANNELS + 4 * _NEIGHBOURS, widths[0], 3, padding=1)
        self.from_surroundings = pointwise(4, widths[1])
        self.gain_widths = [widths[0], widths[1], widths[2], widths[1], widths[0]]
        told = MAP_CHANNELS - SPECTRUM.start + _NEIGHBOURS
        self.describe = nn.Sequential(nn.Linear(told, 48), nn.SiLU())
        self.to_gains = nn.Linear(48, sum(self.gain_widths))
        steps = list(zip(widths[:-1], widths[1:], strict=True))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.encode = nn.ModuleList(map(near_identity_layers, widths, encoder_depths, kernels_px))
        self.up = nn.ModuleList(_Up(coarse, fine) for fine, coarse in steps)
        self.decode = nn.ModuleList(map(near_identity_layers, widths, decoder_depths, kernels_px))
        self.head = nn.Conv2d(
            widths[0], 16, kernels_px[0], padding=padding_at(decoder_depths[0], kernels_px[0])
        )
        with torch.no_grad():
            self.from_slices.weight[:, :_OWN_CHANNELS] *= 2
            self.from_slices.weight[:, _OWN_CHANNELS:] /= 2
        for silent in (self.to_gains, self.head):
            nn.init.zeros_(silent.weight)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            noise = self.noise_maps(image)
        rows, columns = image.shape[2:]
        missing = [0, noise.shape[3] * self.cell_px - columns, 0, noise.shape[2] * self.cell_px - rows]
        image = functional.pad(image, missing, mode="replicate")
        sigma_hu = functional.interpolate(noise[:, :1], scale_factor=self.cell_px / 2, mode="bilinear")
        unit_hu = sigma_hu.clamp(min=0.01)

        slices, per_hu = image.expand(-1, 5, -1, -1).split(1, 1), unit_hu.reciprocal()
        phases = split_even(slices[2])
        block_hu = phases.mean(1, keepdim=True)
        before = functional.pad(block_hu, [1, 0, 1, 0], mode="replicate")
        own = [phases - block_hu, block_hu - before[:, :, :-1, 1:], block_hu - before[:, :, 1:, :-1]]
        own = [compressed(each.mul_(per_hu)) for each in own]
        neighbours = [
            compressed(split_even(slices[index]).sub_(phases).mul_(per_hu)) for index in (0, 1, 3, 4)
        ]
        present = torch.stack([each[:, 0].abs().amax([1, 2]).sign() for each in neighbours], 1)
        gains = self._gains(noise, present)
        output = self._u_net(own + neighbours, self._surroundings(noise, block_hu, unit_hu), gains)
        # The head also says how far to move towards each neighbour.
        correction = output[:, :4]
        for index in range(4):
            correction = torch.addcmul(
                correction, neighbours[index], output[:, 12 + index : 13 + index], value=-0.25
            )
        estimate = phases - correction * sigma_hu
        variance = (output[:, 4:8].clamp(-7, 7) - 2).exp() * sigma_hu.square()
        keeping_lesions = estimate.detach() + output[:, 8:12] * sigma_hu
        return merge_phases(torch.cat([estimate, variance, keeping_lesions], 1), rows, columns)

    def _surroundings(self, noise: Tensor, block_hu: Tensor, sigma_hu: Tensor) -> Tensor:
        """At 1/4 size: the streaks' direction, how airy the tissue is, and whether its noise is clipped."""
        density_hu, sigma_hu = functional.avg_pool2d(block_hu, 2), functional.avg_pool2d(sigma_hu, 2)
        airy = ((-300 - density_hu) / 500).clamp(0, 1.5)
        clipped = (1 - (density_hu + 1024) / (3 * sigma_hu)).clamp(0, 1)
        direction = functional.interpolate(2 * noise[:, 1:3], scale_factor=4.0)
        return torch.cat([direction, airy, clipped], 1)

    def _gains(self, noise: Tensor, present: Tensor) -> list[Tensor]:
        """A gain for each feature, from what holds for the whole slice."""
        shared = noise[:, :, 0, 0]
        spectrum = shared[:, self.bands[0] : self.bands[1]].clamp(min=0).sqrt()
        correlations, step_mm = shared[:, self.bands[1] : self.step], shared[:, self.step : self.step + 1]
        along_z = torch.cat([3 * correlations, step_mm.clamp(min=0.4).log()], 1) * present.amax(
            1, keepdim=True
        )
        gains = 1 + self.to_gains(self.describe(torch.cat([4 * spectrum - 1, along_z, present], 1)))
        return list(gains[:, :, None, None].split(self.gain_widths, 1))

    def _u_net(self, differences: list[Tensor], surroundings: Tensor, gains: list[Tensor]) -> Tensor:
        # The finest skip has no activation, so that it carries the pixels through in few channels.
        fine = self.from_slices(joined_channels_last(differences, gains[0].dtype)).mul_(gains[0])
        middle = self.down[0](self.encode[0](fine.relu()))
        middle = middle.add_(
            self.from_surroundings(surroundings.contiguous(memory_format=torch.channels_last))
        )
        middle = self.encode[1](scaled(middle.relu_(), gains[1]))
        coarse = self.encode[2](scaled(self.down[1](middle).relu_(), gains[2]))
        coarsest = self.encode[3](self.down[2](coarse).relu_())
        coarse = self.decode[2](self.up[2](coarsest, coarse))
        middle = scaled(self.decode[1](self.up[1](coarse, middle)), gains[3])
        fine = self.up[0](middle, fine)
        fine = scaled(self.decode[0](fine), gains[4])
        return in_planes(self.head(fine)).float()


def _check_kernels(
    kernels_px: Sequence[int], encoder_depths: Sequence[int], decoder_depths: Sequence[int]
) -> None:
    if len(kernels_px) != len(encoder_depths) or not {*kernels_px} <= {2, 3}:
        raise ValueError("it takes four kernel sizes, each 2 or 3")
    with_head = (decoder_depths[0] + 1, *decoder_depths[1:], 0)
    if any(
        side == 2 and (down % 2 or up % 2)
        for side, down, up in zip(kernels_px, encoder_depths, with_head, strict=True)
    ):
        raise ValueError("its kernels of 2 must go in pairs")


class _Up(nn.Module):
    """Enlarges coarse features, and adds the finer ones through a gate that the coarse ones set."""

    def __init__(self, coarse_width: int, fine_width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(coarse_width, fine_width, 2, stride=2)
        self.gate = pointwise(coarse_width, fine_width)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        gate = functional.interpolate(self.gate(coarse).sigmoid_(), scale_factor=2.0)
        return self.enlarge(coarse).addcmul_(fine, gate, value=2.0)
