"""Running an image-to-image network on sizes that it was not made for."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_MULTIPLES_PX = (16, 32, 48, 64, 96, 128)
_FIXED_SIDES_PX = range(32, 513, 16)


class AnySize(nn.Module):
    """Pads to a multiple of the network's stride, or runs it in tiles if it takes one size alone.

    What the network takes is found by trying it. Of several outputs, the first counts.

    Attributes:
        in_channels, out_channels: the network's.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
        if first is None:
            raise ValueError("it has no 2D convolution; give it spatial_dims: 2")
        self.in_channels, self.out_channels = first.in_channels, 0
        self.multiple_px = next((px for px in _MULTIPLES_PX if self._takes(2 * px, 3 * px)), 0)
        self.tile_px = (
            0 if self.multiple_px else next((px for px in _FIXED_SIDES_PX if self._takes(px, px)), 0)
        )
        if not self.out_channels:
            raise ValueError("it must turn an image into one of the same size, with no other input")

    def forward(self, image: Tensor) -> Tensor:
        rows, columns = image.shape[2], image.shape[3]
        if self.tile_px > 0:
            return self._in_tiles(image)[:, :, :rows, :columns]
        missing = [0, self._missing_px(columns), 0, self._missing_px(rows)]
        return self._run(functional.pad(image, missing, mode="replicate"))[:, :, :rows, :columns]

    def _missing_px(self, size: int) -> int:
        # Instance normalization needs more than one position at the coarsest level.
        return -size % self.multiple_px if size > self.multiple_px else 2 * self.multiple_px - size

    def _in_tiles(self, image: Tensor) -> Tensor:
        margin = self.tile_px // 8
        step = self.tile_px - 2 * margin
        missing = [margin, margin + -image.shape[3] % step, margin, margin + -image.shape[2] % step]
        tiles = functional.pad(image, missing, mode="replicate")
        tiles = tiles.unfold(2, self.tile_px, step).unfold(3, self.tile_px, step).permute(0, 2, 3, 1, 4, 5)
        middles = self._run(tiles.flatten(0, 2))[:, :, margin:-margin, margin:-margin]
        return middles.unflatten(0, tiles.shape[:3]).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)

    def _run(self, image: Tensor) -> Tensor:
        output = self.network(image)
        if isinstance(output, Tensor):
            return output if output.dim() == 4 else output[:, 0]
        else:  # noqa: RET505 (TorchScript compiles only the branch that fits the network's type)
            return output[0]

    @torch.jit.unused
    def _takes(self, rows: int, columns: int) -> bool:
        was_training = self.network.training
        try:
            with torch.no_grad():
                self.network.eval()
                like = next(self.network.parameters())
                output = self._run(like.new_zeros(1, self.in_channels, rows, columns))
        except (RuntimeError, ValueError, TypeError, AssertionError):
            return False
        finally:
            self.network.train(was_training)
        if output.shape[2:] == (rows, columns):
            self.out_channels = output.shape[1]
        return self.out_channels > 0
