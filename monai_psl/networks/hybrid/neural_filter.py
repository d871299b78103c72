"""The neural filter: the perceptron that fuses a pixel's filtered values."""

import torch
from torch import Tensor, nn

from monai_psl.networks.base import check_size


class NeuralFilter(nn.Module):
    """One hidden layer and a linear output, for each pixel alone: [B,inputs,H,W] to [B,outputs,H,W]."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: nn.Module) -> None:
        super().__init__()
        check_size("hidden", hidden, 256)
        self.hidden = nn.Linear(inputs, hidden)
        self.activation = activation
        self.output = nn.Linear(hidden, outputs)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.activation(_affine(self.hidden.weight, self.hidden.bias, features.flatten(2)))
        output = _affine(self.output.weight, self.output.bias, hidden)
        return output.view(features.size(0), -1, features.size(2), features.size(3))


def _affine(weight: Tensor, bias: Tensor, planes: Tensor) -> Tensor:
    """A linear layer over channels. It reads whole planes, as the filters write them, with no transposing."""
    return torch.bmm(weight.expand(planes.size(0), -1, -1), planes).add_(bias[:, None])
