"""Four-phase subsampling."""

from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor, get_track_meta
from monai.transforms import InvertibleTransform
from monai.utils import TraceKeys, TransformBackends, convert_to_tensor

from monai_psl.networks.phases import merge_phases, split_phases
from monai_psl.transforms.dictionary import InvertibleOnKeys
from monai_psl.transforms.tracking import like


class FourPhase(InvertibleTransform):
    """Splits the first two spatial axes into their four 2 x 2 phases, as channels.

    ``output[4 c + 2 a + b, i, j] = input[c, 2 i + a, 2 j + b]``. An odd size is completed by reflection, and
    `inverse` restores it. The affine becomes that of the first phase.

    Example:
        >>> FourPhase()(torch.zeros(1, 97, 131, 5)).shape
        torch.Size([4, 49, 66, 5])
    """

    backend = [TransformBackends.TORCH]

    def __call__(self, data: NdarrayOrTensor) -> torch.Tensor:
        image = convert_to_tensor(data, track_meta=get_track_meta())
        shape = image.as_subclass(torch.Tensor).shape
        if len(shape) not in (3, 4) or min(shape[1:3]) < 2:
            raise ValueError(f"Expected [C, X, Y] or [C, X, Y, Z], at least 2 x 2, not {list(shape)}.")
        phases = _like(image, split_phases(_slices(image)), pixel_ratio=2.0)
        if isinstance(phases, MetaTensor):
            self.push_transform(phases, orig_size=shape[1:])
        return phases

    def inverse(self, data: Any) -> torch.Tensor:
        rows, columns = self.get_most_recent_transform(data)[TraceKeys.ORIG_SIZE][:2]
        image = _like(data, merge_phases(_slices(data), rows, columns), pixel_ratio=0.5)
        self.pop_transform(image)
        return image


class FourPhased(InvertibleOnKeys):
    """Dictionary form of `FourPhase`. In a training's preprocessing it runs last, wherever it is listed."""

    runs_last = True

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, FourPhase(), allow_missing_keys)


def _slices(image: torch.Tensor) -> torch.Tensor:
    plain = image.as_subclass(torch.Tensor)
    return plain[None] if plain.ndim == 3 else plain.movedim(3, 0)


def _like(source: torch.Tensor, slices: torch.Tensor, pixel_ratio: float) -> torch.Tensor:
    image = slices[0] if source.as_subclass(torch.Tensor).ndim == 3 else slices.movedim(0, 3)
    return like(source, image, np.diag([pixel_ratio, pixel_ratio, 1]))
