"""The networks that the product is timed against, written plainly, with random weights."""

from torch import Tensor, nn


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
