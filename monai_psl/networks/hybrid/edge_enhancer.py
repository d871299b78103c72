"""The neural edge enhancer (Suzuki et al. 2003, as Park, Lee and Lee use it)."""

import torch
from torch import Tensor, nn

from monai_psl.networks.hybrid.smoothing import extend


class NeuralEdgeEnhancer(nn.Module):
    """A 25-20-1 perceptron that reads a noisy 5×5 window and estimates the clean edge magnitude.

    It maps [B,1,H,W] to [B,1,H,W], both scaled to about one.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(1, 20, 5)
        self.output = nn.Conv2d(20, 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.output(torch.sigmoid(self.hidden(extend(image, 2))))
