"""What cPSL's U-Nets are made of."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_LEVELS = 4  # the coarsest has one position for each cell of the noise maps
_MAX_WIDTH, _MAX_DEPTH = 512, 16


def check_u_net(widths: Sequence[int], encoder_depths: Sequence[int], decoder_depths: Sequence[int]) -> None:
    if (len(widths), len(encoder_depths), len(decoder_depths)) != (_LEVELS, _LEVELS, _LEVELS - 1):
        raise ValueError("it takes four widths, four encoder depths and three decoder depths")
    if (
        not all(0 < width <= _MAX_WIDTH for width in widths)
        or max(*encoder_depths, *decoder_depths) > _MAX_DEPTH
    ):
        raise ValueError(f"it takes widths from 1 to {_MAX_WIDTH} and depths up to {_MAX_DEPTH}")


def near_identity_layers(width: int, count: int, kernel_px: int = 3) -> nn.Sequential:
    """Layers that start near the identity, so that a deep stack trains without residual additions."""
    layers = nn.Sequential()
    for index in range(count):
        padding = padding_at(index, kernel_px)
        convolution = nn.Conv2d(width, width, kernel_px, padding=padding)
        with torch.no_grad():
            convolution.weight.mul_(0.5)[:, :, padding, padding].add_(torch.eye(width))
        layers.extend([convolution, nn.ReLU(inplace=True)])
    return layers


def padding_at(index: int, kernel_px: int) -> int:
    """2 × 2 kernels go in pairs: the first adds a row and a column, and the second takes them away."""
    return 1 if kernel_px == 3 else 1 - index % 2


def pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    """A 1 × 1 convolution. Dilation changes no result, and keeps one thread from PyTorch's slow path."""
    return nn.Conv2d(inputs, outputs, 1, dilation=2)


def compressed(differences: Tensor) -> Tensor:
    """Differences in units of the noise, with strong edges weakened so as not to swamp the rest."""
    return differences * differences.abs().mul_(0.125).add_(1).rsqrt_()
