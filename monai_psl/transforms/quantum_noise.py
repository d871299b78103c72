"""The hybrid filter paper's noise model."""

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Randomizable, Transform
from monai.utils import TransformBackends, convert_data_type, convert_to_dst_type

from monai_psl.transforms.random_dictionary import RandOnKeys


class RandQuantumNoise(Randomizable, Transform):
    """``g = f + N(0, σ²)`` with ``σ = K_N·√f``: white Gaussian noise that grows with the grey level.

    The result is float32 and is not clipped. This is not CT noise, which is correlated; HU are refused.

    Example:
        >>> noisy = RandQuantumNoise(k_n=3).set_random_state(0)(torch.full((1, 64, 64), 100.0))
        >>> round(float(noisy.std()), -1)
        30.0
    """

    backend = [TransformBackends.TORCH]

    def __init__(self, *, k_n: float = 3.0) -> None:
        if not k_n >= 0:
            raise ValueError(f"k_n must be 0 or more, not {k_n}.")
        self.k_n = k_n

    def __call__(self, data: NdarrayOrTensor) -> NdarrayOrTensor:
        image = convert_data_type(data, torch.Tensor, dtype=torch.float32)[0]
        if (image < 0).any():
            raise ValueError(
                "Quantum noise needs grey levels of 0 or more. For HU, use `monai-psl simulate`."
            )
        normal = torch.from_numpy(self.R.standard_normal(image.shape).astype(np.float32)).to(image.device)
        return convert_to_dst_type(image + self.k_n * image.sqrt() * normal, data, dtype=torch.float32)[0]


class RandQuantumNoised(RandOnKeys):
    """Dictionary form of `RandQuantumNoise`. Each key gets noise of its own."""

    def __init__(self, keys: KeysCollection, *, k_n: float = 3.0, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, RandQuantumNoise(k_n=k_n), allow_missing_keys)
