"""What the two hybrid filters share."""

import torch
from torch import Tensor

from monai_psl.networks.base import Denoiser


class Float32Denoiser(Denoiser):
    """A denoiser that ignores autocast: its filters work on raw values, which 16 bits would round visibly."""

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            with torch.autocast(image.device.type, enabled=False):
                return self._predict(image, noise)
        return self._predict(image, noise)

    def _predict(self, image: Tensor, noise: Tensor | None) -> Tensor:
        raise NotImplementedError
