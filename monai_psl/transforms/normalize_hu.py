"""HU normalization."""

from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor, get_track_meta
from monai.transforms import InvertibleTransform
from monai.utils import TransformBackends, convert_to_tensor

from monai_psl.transforms.dictionary import InvertibleOnKeys
from monai_psl.transforms.tracking import like


class NormalizeHU(InvertibleTransform):
    """``(hu + offset) / scale``, with no clipping, so it inverts. The defaults are the PSL paper's.

    In a training's preprocessing, the model records it and repeats it at inference.

    Example:
        >>> NormalizeHU()(torch.tensor([[-1000.0, 0.0, 1000.0]]))
        metatensor([[0.0000, 0.5000, 1.0000]])
    """

    backend = [TransformBackends.TORCH]

    def __init__(self, *, offset: float = 1000.0, scale: float = 2000.0) -> None:
        if scale <= 0:
            raise ValueError(f"scale must be positive, not {scale}.")
        self.offset, self.scale = offset, scale

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        image = convert_to_tensor(data, dtype=torch.float32, track_meta=get_track_meta())
        normalized = like(image, (image.as_subclass(torch.Tensor) + self.offset) / self.scale)
        if isinstance(normalized, MetaTensor):
            self.push_transform(normalized, orig_size=image.as_tensor().shape[1:])
        return normalized

    def inverse(self, data: Any) -> torch.Tensor:
        hu = data * self.scale - self.offset
        self.pop_transform(hu)
        return hu


class NormalizeHUd(InvertibleOnKeys):
    """Dictionary form of `NormalizeHU`."""

    def __init__(
        self,
        keys: KeysCollection,
        *,
        offset: float = 1000.0,
        scale: float = 2000.0,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, NormalizeHU(offset=offset, scale=scale), allow_missing_keys)
