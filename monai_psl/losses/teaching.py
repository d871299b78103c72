"""The loss of the paper's hybrid filter."""

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss

from monai_psl.errors import UsageError


class TeachingLoss(_Loss):
    """The neural filter's mean squared error plus each edge enhancer's, in grey levels² over `scale`².

    It assumes a known clean image (Park, Lee and Lee 2015), and batches as `TeachingDataset` makes them:
    item k is scale k, and the label's channels are the clean image and its edge magnitude.
    """

    def __init__(self, *, scale: float = 255.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        if pred.shape[1] - 1 != len(label):
            raise UsageError(
                f"There are {pred.shape[1] - 1} edge enhancers and {len(label)} blurs. Give one blur each."
            )
        errors = torch.stack(
            [pred[0, 0] - label[0, 0], *(pred[k, 1 + k] - label[k, 1] for k in range(len(label)))]
        )
        return (errors / self.scale).square().mean((1, 2)).sum()
