"""The synthetic image from which the paper's hybrid filter learns."""

import math

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Randomizable, Transform
from monai.utils import TransformBackends, convert_to_dst_type

from monai_psl.transforms.random_dictionary import RandOnKeys


class RandTeachingImage(Randomizable, Transform):
    """Replaces ``[C, X, Y, ...]`` with squares, each of one grey level drawn uniformly from 0 to 255.

    Only the input's shape, container and device are used.

    Example:
        >>> RandTeachingImage(block_px=4)(torch.empty(1, 256, 256)).shape
        torch.Size([1, 256, 256])
    """

    backend = [TransformBackends.TORCH]

    def __init__(self, *, block_px: int = 4) -> None:
        if type(block_px) is not int or block_px < 1:
            raise ValueError(f"block_px must be a whole number from 1, not {block_px!r}.")
        self.block_px = block_px

    def __call__(self, data: NdarrayOrTensor) -> NdarrayOrTensor:
        if data.ndim < 3:
            raise ValueError(f"The image must be [C, X, Y, ...], not {list(data.shape)}. Add a channel axis.")
        channels, rows, columns, *later = data.shape
        blocks = (math.ceil(rows / self.block_px), math.ceil(columns / self.block_px))
        levels = self.R.randint(256, size=(channels, *blocks, *later))
        image = levels.repeat(self.block_px, 1).repeat(self.block_px, 2)[:, :rows, :columns]
        return convert_to_dst_type(image, data, dtype=torch.float32)[0]


class RandTeachingImaged(RandOnKeys):
    """Dictionary form of `RandTeachingImage`. Each key gets an image of its own."""

    def __init__(self, keys: KeysCollection, *, block_px: int = 4, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, RandTeachingImage(block_px=block_px), allow_missing_keys)
