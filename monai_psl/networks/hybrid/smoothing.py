"""The small fixed filters that guide a bilateral filter or mark edges. They take [B,C,H,W] of any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psl.noise.blur import gaussian_blur

MAX_WIDTH_PX = 16


def check_width(name: str, width_px: float) -> None:
    if not 0.1 <= width_px <= MAX_WIDTH_PX:
        raise ValueError(f"{name} must be from 0.1 to {MAX_WIDTH_PX}, not {width_px!r}")


def extend(image: Tensor, pixels: int) -> Tensor:
    """Repeat the border outward. Mirroring would need an image larger than the window."""
    return F.pad(image, [pixels, pixels, pixels, pixels], mode="replicate")


def _middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))


class Median3x3(nn.Module):
    """The 3×3 median from minima and maxima alone, which is quick and exports to ONNX."""

    def forward(self, image: Tensor) -> Tensor:
        padded = extend(image, 1)
        above, level, below = padded[:, :, :-2], padded[:, :, 1:-1], padded[:, :, 2:]
        low = torch.minimum(torch.minimum(above, level), below)
        mid = _middle(above, level, below)
        high = torch.maximum(torch.maximum(above, level), below)
        return _middle(
            torch.maximum(torch.maximum(low[..., :-2], low[..., 1:-1]), low[..., 2:]),
            _middle(mid[..., :-2], mid[..., 1:-1], mid[..., 2:]),
            torch.minimum(torch.minimum(high[..., :-2], high[..., 1:-1]), high[..., 2:]),
        )


class Blur(nn.Module):
    """`gaussian_blur` as a filter of the bank."""

    def __init__(self, sigma_px: float) -> None:
        super().__init__()
        self.sigma_px = float(sigma_px)

    def forward(self, image: Tensor) -> Tensor:
        return gaussian_blur(image, (self.sigma_px, self.sigma_px), "replicate")


def sobel_magnitude(image: Tensor) -> Tensor:
    """The Sobel gradient's length, scaled so that a straight step gives its own height."""
    padded = extend(image, 1)
    down, across = padded[:, :, 2:] - padded[:, :, :-2], padded[..., 2:] - padded[..., :-2]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    across = across[:, :, :-2] + 2 * across[:, :, 1:-1] + across[:, :, 2:]
    return (down.square() + across.square()).sqrt() / 4
