"""The core as a MONAI `Inferer`."""

from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from monai_psl.denoising import Level, LoadedModel
from monai_psl.models import ModelSpec


class ScanInferer(Inferer):
    """Adds what a bare network lacks: padding, the noise's measurement, neighbouring slices and the level.

    Args:
        spec: the model, for its defaults.
        dose_gain, noise_hu, strength: at most one, as in `monai_psl.denoise`.
        precision: "auto" for reduced precision where the processor has it, or "float32".
    """

    def __init__(
        self,
        spec: ModelSpec,
        *,
        dose_gain: float | None = None,
        noise_hu: float | None = None,
        strength: float | None = None,
        precision: str = "auto",
    ) -> None:
        self.spec, self.level, self.precision = spec, Level(dose_gain, noise_hu, strength), precision

    def model(self, network: Any, weights: str = "") -> LoadedModel:
        """The core's model of `network` at this level. `weights` names them in an output's provenance."""
        return LoadedModel(self.spec, network, self.level, precision=self.precision, weights=weights)

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Denoise a batch in MONAI's layout, ``[B, C, X, Y]`` or ``[B, C, X, Y, Z]``."""
        model = self.model(network)
        return torch.stack([model(image, monai_layout=True) for image in inputs])
