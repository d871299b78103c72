"""The PSL paper's augmentation."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable, Transform
from monai.utils import TransformBackends, ensure_tuple_rep
from torch.nn import functional


class RandPadCrop(Randomizable, Transform):
    """Pads a slice's border, then crops the original size from a random place: a shift of up to `pad_px`.

    Args:
        value: fills the border. The paper pads with zeros after normalization, which is -1000 HU.
        first_axis: the first of the two axes to shift: 1 for an image ``[C, X, Y, ...]``, 2 for a batch.

    Example:
        >>> RandPadCrop(pad_px=16)(torch.zeros(1, 512, 512)).shape
        torch.Size([1, 512, 512])
    """

    backend = [TransformBackends.TORCH]

    def __init__(self, *, pad_px: int = 16, value: float = -1000.0, first_axis: int = 1) -> None:
        self.pad_px, self.value, self.first_axis = pad_px, value, first_axis
        self.shift = (0, 0)

    def randomize(self, data: Any = None) -> None:
        self.shift = tuple(self.R.randint(-self.pad_px, self.pad_px + 1, 2).tolist())

    def __call__(self, data: NdarrayOrTensor, randomize: bool = True) -> NdarrayOrTensor:
        if randomize:
            self.randomize()
        image = data if isinstance(data, torch.Tensor) else torch.as_tensor(np.ascontiguousarray(data))
        later_axes = image.ndim - self.first_axis - 2
        moved = functional.pad(image, (0, 0) * later_axes + (self.pad_px,) * 4, value=self.value)
        for axis, shift in enumerate(self.shift, self.first_axis):
            moved = moved.narrow(axis, self.pad_px + shift, image.shape[axis])
        if isinstance(image, MetaTensor) and self.first_axis == 1:
            affine = image.affine.clone()
            affine[:, -1] += affine[:, :2] @ affine.new_tensor(self.shift)
            cast(MetaTensor, moved).affine = affine
        return moved if isinstance(data, torch.Tensor) else moved.numpy()


class RandPadCropd(Randomizable, MapTransform):
    """Dictionary form of `RandPadCrop`. All keys move together, and `value` may be one for each."""

    backend = RandPadCrop.backend

    def __init__(
        self,
        keys: KeysCollection,
        *,
        pad_px: int = 16,
        value: float | Sequence[float] = -1000.0,
        first_axis: int = 1,
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.values = ensure_tuple_rep(value, len(self.keys))
        self.shifter = RandPadCrop(pad_px=pad_px, first_axis=first_axis)

    def set_random_state(
        self, seed: int | None = None, state: np.random.RandomState | None = None
    ) -> "RandPadCropd":
        self.shifter.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.shifter.randomize()
        moved = dict(data)
        for key, value in self.key_iterator(data, self.values):
            self.shifter.value = value
            moved[key] = self.shifter(data[key], randomize=False)
        return moved
