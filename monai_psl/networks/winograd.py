"""A wide 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

Lavin and Gray (2016), *Fast algorithms for convolutional neural networks*. In float32 it is exact to about
one part in 100,000. PyTorch does not use it on the CPU, where it pays from about 64 channels on.
"""

import torch
from torch import Tensor

_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_KERNEL_2D = torch.kron(_KERNEL, _KERNEL)
# Tiles in one band of the image. A band's transforms stay in the processor's cache.
_BAND_TILES = 512


def winograd_conv(image: Tensor, weight: Tensor, *, in_place: bool = False) -> Tensor:
    """`conv2d` with padding 1 and no bias, of ``[rows, columns, channels]`` on the CPU.

    Args:
        in_place: write over `image`, which saves touching fresh memory. The channels must not change.
    """
    rows, columns, channels = image.shape
    across, outputs = -(-columns // 4), len(weight)
    kernel = (_KERNEL_2D @ weight.permute(3, 2, 1, 0).reshape(9, -1)).view(36, channels, -1)
    output = image if in_place else image.new_empty(rows, columns, outputs)
    band = max(1, min(_BAND_TILES // across, -(-rows // 4)))
    strip = image.new_zeros(4 * band + 2, 4 * across + 2, channels)
    for top in range(0, rows, 4 * band):
        strip[0] = strip[-2]  # the row above, as it was before the last band was written
        below = image[top : top + 4 * band + 1]
        strip[1 : 1 + len(below), 1 : 1 + columns] = below
        strip[1 + len(below) :] = 0
        by_rows = torch.bmm(_INPUT.expand(band, -1, -1), strip.flatten(1).unfold(0, 6, 4).transpose(1, 2))
        tiles = by_rows.view(band, 6, -1, channels).unfold(2, 6, 4).permute(4, 1, 0, 2, 3)
        spectra = _INPUT @ tiles.reshape(6, -1)
        products = torch.bmm(spectra.view(36, -1, channels), kernel)
        by_columns = (_OUTPUT @ products.view(6, -1)).view(4, 6, -1)
        blocks = torch.bmm(_OUTPUT.expand(4, -1, -1), by_columns).view(4, 4, band, across, outputs)
        target, blocks = output[top : top + 4 * band], blocks.permute(2, 1, 3, 0, 4)
        if target.shape[:2] == (4 * band, 4 * across):
            target.view(blocks.shape).copy_(blocks)
        else:
            target.copy_(blocks.reshape(4 * band, 4 * across, -1)[: len(target), :columns])
    return output
