"""Using a loss of PyTorch's or MONAI's, which compares one image with another."""

from collections.abc import Callable

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def for_patch_labels(loss: Loss) -> Loss:
    """Such a loss gets the estimate and the target alone, or it would broadcast over other channels."""
    if not type(loss).__module__.startswith(("torch.", "monai.")):
        return loss

    def on_counted_pixels(pred: Tensor, label: Tensor) -> Tensor:
        target, weight = label[:, :1], label[:, 1:2]
        return loss(torch.where(weight > 0, pred[:, :1], target), target)

    return on_counted_pixels
