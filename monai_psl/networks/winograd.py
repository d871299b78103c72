"""A wide 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

Lavin and Gray (2016), *Fast algorithms for convolutional neural networks*. In float32 it is exact to about
one part in 100,000. PyTorch does not use it on the CPU, where it pays from about 64 channels on.
"""

import torch
from torch import Tensor
from torch.nn import functional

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
_INPUT_2D, _KERNEL_2D, _OUTPUT_2D = (torch.kron(matrix, matrix) for matrix in (_INPUT, _KERNEL, _OUTPUT))
# Tiles in one band of the image. A band's transforms stay in the processor's cache.
_BAND_TILES = 128


def winograd_conv(image: Tensor, weight: Tensor) -> Tensor:
    """`conv2d` with padding 1 and no bias, of ``[rows, columns, channels]`` on the CPU."""
    rows, columns, channels = image.shape
    down, across = -(-rows // 4), -(-columns // 4)
    kernel = _KERNEL_2D @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    kernel = kernel.view(36, channels, -1)
    output = image.new_empty(down, 4, across, 4, len(weight))
    band = max(1, _BAND_TILES // across)
    for top in range(0, down, band):
        first, last = 4 * top - 1, 4 * min(top + band, down) + 1
        border = (0, 0, 1, 4 * across + 1 - columns, max(0, -first), max(0, last - rows))
        tiles = (
            functional.pad(image[max(0, first) : last], border)
            .unfold(0, 6, 4)
            .unfold(1, 6, 4)
            .permute(3, 4, 0, 1, 2)
        )
        spectra = _INPUT_2D @ tiles.reshape(36, -1)
        products = torch.bmm(spectra.view(36, -1, channels), kernel)
        blocks = _OUTPUT_2D @ products.view(36, -1)
        output[top : top + band] = blocks.view(4, 4, -1, across, len(weight)).permute(2, 0, 3, 1, 4)
    return output.view(4 * down, 4 * across, -1)[:rows, :columns]
