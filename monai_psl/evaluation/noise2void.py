"""How Noise2Void trains: hide some pixels, and score the network on those alone."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.loss import _Loss

_RADIUS_PX = 2


class BlindSpotd:
    """Replaces a `share` of a batch's pixels by a random other pixel of their 5×5 neighbourhood.

    The label is the original image, and a weight of 1 on the replaced pixels that are valid.
    """

    def __init__(self, share: float = 0.03) -> None:
        self.share = share

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        image, side = batch["image"], 2 * _RADIUS_PX + 1
        # Reflecting or repeating the border could hand a pixel its own value.
        around = functional.unfold(functional.pad(image, (_RADIUS_PX,) * 4, mode="circular"), side)
        other = torch.randint(side**2 - 1, (len(image), 1, around.shape[-1]), device=image.device)
        stand_in = around.gather(1, other + (other >= side**2 // 2)).view_as(image)
        hidden = torch.rand_like(image) < self.share
        label = torch.cat([image, hidden * batch["valid"]], 1)
        return {**batch, "image": torch.where(hidden, stand_in, image), "label": label}


class BlindSpotLoss(_Loss):
    """The root mean squared error, in HU, of the hidden pixels. It assumes noise independent by pixel."""

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        target, weight = label.unbind(1)
        return ((weight * (pred[:, 0] - target) ** 2).sum() / weight.sum().clamp(min=1) + 1e-6).sqrt()
