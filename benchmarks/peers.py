"""The networks that the product is timed against, written plainly, with random weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks import PaperPSLNet


class RedCnn(nn.Module):
    """Chen et al. 2017: five 5×5 convolutions and five transposed, of 96 channels, with three shortcuts."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(nn.Conv2d(96 if layer else 1, 96, 5) for layer in range(5))
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(96, 96 if layer < 4 else 1, 5) for layer in range(5))

    def forward(self, features: Tensor) -> Tensor:
        shortcuts = []
        for layer, convolution in enumerate(self.encoder):
            if layer % 2 == 0:
                shortcuts.append(features)
            features = convolution(features).relu_()
        for layer, convolution in enumerate(self.decoder):
            features = convolution(features)
            features = (features + shortcuts.pop() if layer % 2 == 0 else features).relu_()
        return features


def cnn_10() -> nn.Module:
    """Chen et al. 2017: 9×9, 3×3 and 5×5 convolutions, with 64 and 32 channels."""
    layers = nn.Conv2d(1, 64, 9, padding=4), nn.Conv2d(64, 32, 3, padding=1), nn.Conv2d(32, 1, 5, padding=2)
    return nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True), layers[2])


def transcribed_psl(network: PaperPSLNet, hu: Tensor) -> Tensor:
    """The PSL paper's Figure 1 and Eq. 7, layer by layer, with the weights of `network`."""

    def stack(layers: nn.Module, features: Tensor) -> Tensor:
        for convolution in layers.convolutions:
            features = functional.relu(functional.instance_norm(convolution(features)))
        return features

    phases = functional.pixel_unshuffle((hu + 1000) / 2000, 2).split(1, 1)
    features = [stack(extractor, phase) for extractor, phase in zip(network.extractors, phases, strict=True)]
    estimates = []
    for index, fusion in enumerate(network.fusions):
        others = torch.cat(features[:index] + features[index + 1 :], 1)
        mean, prior, noise = functional.softplus(fusion.head(stack(fusion.stack, others))).split(1, 1)
        estimates.append((phases[index] / noise + mean / prior) / (1 / noise + 1 / prior))
    return functional.pixel_shuffle(torch.cat(estimates, 1), 2) * 2000 - 1000
