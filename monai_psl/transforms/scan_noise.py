"""Adding more of a scan's own noise inside a user's own `Compose`."""

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Randomizable, Transform
from monai.utils import TransformBackends

from monai_psl.denoising.arrays import ArrayImage
from monai_psl.simulation import stream_lower_dose
from monai_psl.transforms.random_dictionary import RandOnKeys


class RandScanNoise(Randomizable, Transform):
    """``[1, X, Y]`` or ``[C, X, Y, Z]`` in HU as it would be at `dose` times its exposure.

    The added noise has the measured spectrum, streaks and slice correlation, and 1 / dose - 1 times
    the measured variance.

    Example:
        >>> quarter_dose = RandScanNoise(dose=0.25)(image)
    """

    backend = [TransformBackends.TORCH, TransformBackends.NUMPY]

    def __init__(self, *, dose: float = 0.5) -> None:
        self.dose = dose

    def __call__(self, data: NdarrayOrTensor) -> NdarrayOrTensor:
        image = ArrayImage(data, monai_layout=True, domain="hu")
        seed = int(self.R.randint(2**31))
        volumes = [np.concatenate([*stream_lower_dose(scan, self.dose, seed)]) for scan in image.scans]
        return image.like(torch.from_numpy(np.stack(volumes)))


class RandScanNoised(RandOnKeys):
    """Dictionary form of `RandScanNoise`. Each key gets noise of its own."""

    def __init__(self, keys: KeysCollection, *, dose: float = 0.5, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, RandScanNoise(dose=dose), allow_missing_keys)
