"""Denoising inside a user's own `Compose`."""

from pathlib import Path

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform
from monai.utils import TransformBackends

from monai_psl.denoising import load
from monai_psl.transforms.dictionary import OnKeys


class Denoise(Transform):
    """Denoises ``[C, X, Y]`` or ``[C, X, Y, Z]`` in HU, channel by channel, and keeps type and metadata.

    Put it before any resampling or windowing: the model expects the noise as the scanner left it.
    A `MetaTensor` gains ``meta["monai_psl"]``: its row of the table, with the level and the noise.

    Args:
        model: "cpsl" (the default), "psl", "hybrid", or a trained model's folder.
        dose_gain, noise_hu, strength: the level, as in `monai_psl.denoise`. Give at most one.
        scale: slope and intercept to HU, for images in other units. The result is in those units.
        device: the CPU by default, because a `DataLoader`'s forked workers cannot use a GPU.

    Example:
        >>> Compose([LoadImage(ensure_channel_first=True), Denoise(), ScaleIntensityRange(-160, 240, 0, 1)])
    """

    backend = [TransformBackends.TORCH, TransformBackends.NUMPY]

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        dose_gain: float | None = None,
        noise_hu: float | None = None,
        strength: float | None = None,
        scale: tuple[float, float] | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        self.model = load(model, dose_gain=dose_gain, noise_hu=noise_hu, strength=strength, device=device)
        self.scale = scale

    def __call__(self, data: NdarrayOrTensor) -> NdarrayOrTensor:
        return self.model(data, scale=self.scale, monai_layout=True)


class Denoised(OnKeys):
    """Dictionary form of `Denoise`."""

    def __init__(
        self,
        keys: KeysCollection,
        model: str | Path | None = None,
        *,
        dose_gain: float | None = None,
        noise_hu: float | None = None,
        strength: float | None = None,
        scale: tuple[float, float] | None = None,
        device: str | torch.device = "cpu",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(
            keys,
            Denoise(
                model, dose_gain=dose_gain, noise_hu=noise_hu, strength=strength, scale=scale, device=device
            ),
            allow_missing_keys,
        )
