"""The loss for a target whose noise is independent of the input's."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss


class RecorruptedLoss(_Loss):
    """The root mean squared error in units of the noise level, plus a likelihood that fits the variance.

    If the target is the truth plus noise that the input does not share, the expected squared error is
    the error against the truth plus a constant (Pang et al. 2021). The root is taken over each patch,
    so that no patch dominates a batch.

    The label's channels are the target in HU, each pixel's weight, the input's noise level in HU, and
    the variance of the target's own noise in HU².

    Args:
        variance_weight: the weight of the Gaussian likelihood of ``pred[:, 1]``, which leaves the mean alone.
            A network with one output channel has no variance to fit.
    """

    def __init__(self, variance_weight: float = 0.0) -> None:
        super().__init__()
        self.variance_weight = variance_weight

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        target_hu, weight, sigma_hu, target_variance = label[:, :4].unbind(1)
        noise_variance = sigma_hu.square().clamp(min=1e-4)
        squared_error = (pred[:, 0] - target_hu).square() / noise_variance
        patch_weight = weight.sum((1, 2)) + 1e-6
        losses = ((weight * squared_error).sum((1, 2)) / patch_weight + 1e-4).sqrt()
        if self.variance_weight and pred.shape[1] > 1:
            variance = (pred[:, 1] + target_variance) / noise_variance + 1e-4
            misfit = squared_error.detach() / variance + torch.log(variance)
            losses = losses + self.variance_weight * (weight * misfit).sum((1, 2)) / patch_weight
        return (losses * patch_weight).sum() / patch_weight.sum()
