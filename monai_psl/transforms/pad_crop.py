"""The PSL paper's augmentation."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Randomizable, Transform
from monai.utils import TransformBackends, ensure_tuple_rep

from monai_psl.transforms.tracking import like


class RandPadCrop(Randomizable, Transform):
    """Pads a slice's border, then crops the original size from a random place: a shift of up to `pad_px`.

    Args:
        value: fills the border. The paper pads with zeros after normalization, which is -1000 HU.
        reflect: mirror the image into the border instead, which adds no false edge to a small patch.
        first_axis: the first of the two axes to shift: 1 for an image ``[C, X, Y, ...]``, 2 for a batch.

    Example:
        >>> RandPadCrop(pad_px=16)(torch.zeros(1, 512, 512)).shape
        torch.Size([1, 512, 512])
    """

    backend = [TransformBackends.TORCH]

    def __init__(
        self, *, pad_px: int = 16, value: float = -1000.0, reflect: bool = False, first_axis: int = 1
    ) -> None:
        self.pad_px, self.value, self.reflect, self.first_axis = pad_px, value, reflect, first_axis
        self.shift = (0, 0)

    def randomize(self, data: Any = None) -> None:
        self.shift = tuple(self.R.randint(-self.pad_px, self.pad_px + 1, 2).tolist())

    def __call__(self, data: NdarrayOrTensor, randomize: bool = True) -> NdarrayOrTensor:
        if randomize:
            self.randomize()
        image = data if isinstance(data, torch.Tensor) else torch.as_tensor(np.ascontiguousarray(data))
        moved = image.as_subclass(torch.Tensor)
        for axis, shift in enumerate(self.shift, self.first_axis):
            size = moved.shape[axis]
            wanted = torch.arange(shift, shift + size, device=moved.device)
            mirrored = (size - 1 - (size - 1 - wanted.abs()).abs()).clamp(min=0)
            moved = moved.index_select(axis, mirrored)
            if not self.reflect:
                moved.index_fill_(axis, ((wanted < 0) | (wanted >= size)).nonzero()[:, 0], self.value)
        to_source = np.eye(3)
        to_source[:2, 2] = self.shift
        moved = like(image, moved, to_source if self.first_axis == 1 else None)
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
        reflect: bool = False,
        first_axis: int = 1,
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.values = ensure_tuple_rep(value, len(self.keys))
        self.shifter = RandPadCrop(pad_px=pad_px, reflect=reflect, first_axis=first_axis)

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
