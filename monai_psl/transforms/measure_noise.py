"""Measuring noise inside a user's own `Compose`."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import TransformBackends

from monai_psl.denoising.arrays import ArrayImage
from monai_psl.denoising.slabs import cut_slabs
from monai_psl.denoising.stream import SLAB_PIXELS
from monai_psl.io import Scan
from monai_psl.noise import measure_noise, sigma_map


class MeasureNoise(Transform):
    """The noise's local standard deviation, in HU, of ``[1, X, Y]`` or ``[C, X, Y, Z]`` in HU.

    The map has the image's shape, type and metadata. `monai_psl.noise.measure_noise` also gives the
    spectrum, the streaks' direction and the correlation between slices.

    Example:
        >>> sigma_hu = MeasureNoise()(image)
    """

    backend = [TransformBackends.TORCH, TransformBackends.NUMPY]

    def __call__(self, data: NdarrayOrTensor) -> NdarrayOrTensor:
        image = ArrayImage(data, monai_layout=True, domain="hu")
        return image.like(torch.stack([_sigma_hu(scan) for scan in image.scans]))


def _sigma_hu(scan: Scan) -> torch.Tensor:
    maps = []
    for slab in cut_slabs(scan, SLAB_PIXELS):
        hu = torch.from_numpy(scan.read(slab.slices.start, slab.slices.stop))
        maps.append(measure_noise(hu, slab.positions_mm(0)).maps())
    return sigma_map(torch.cat(maps), scan.shape[1:])[:, 0]


class MeasureNoised(MapTransform):
    """Dictionary form of `MeasureNoise`. The map of "image" is added as "image_noise"."""

    def __init__(
        self, keys: KeysCollection, *, postfix: str = "noise", allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.postfix, self.measure = postfix, MeasureNoise()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result[f"{key}_{self.postfix}"] = self.measure(data[key])
        return result
