"""Filters that smooth along one direction."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_psl.networks.base import check_size
from monai_psl.networks.hybrid.smoothing import check_width, extend


@dataclass(frozen=True)
class Lines:
    """A fan of elongated Gaussian filters. They smooth along a vessel or an edge, and across a streak.

    Args:
        along_px: the Gaussian's long width.
        across_px: its short width.
        angles: how many filters share the half turn. The first lies along a row.
    """

    along_px: float
    across_px: float
    angles: int

    def __post_init__(self) -> None:
        check_width("along_px", self.along_px)
        check_width("across_px", self.across_px)
        check_size("angles", self.angles, 16)

    @property
    def names(self) -> list[str]:
        return [
            f"line {self.along_px:g}×{self.across_px:g} at {180 * k / self.angles:.0f}°"
            for k in range(self.angles)
        ]

    def kernels(self, radius_px: int) -> Tensor:
        """[angles, 1, size, size], each summing to one."""
        x = torch.arange(-radius_px, radius_px + 1.0)
        y, angle = x[:, None], torch.arange(self.angles)[:, None, None, None] * math.pi / self.angles
        along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
        bells = torch.exp(-0.5 * ((along / self.along_px) ** 2 + (across / self.across_px) ** 2))
        # Cutting the far tails keeps denormal numbers, which are slow, out of the convolution.
        bells = bells * (bells > 1e-4)
        return bells / bells.sum((2, 3), keepdim=True)


class LineFilters(nn.Module):
    """Every fan in one convolution, on the window of the longest."""

    kernels: Tensor

    def __init__(self, fans: list[Lines]) -> None:
        super().__init__()
        self.radius = math.ceil(2 * max(fan.along_px for fan in fans))
        self.register_buffer(
            "kernels", torch.cat([fan.kernels(self.radius) for fan in fans]), persistent=False
        )

    def forward(self, image: Tensor) -> Tensor:
        return F.conv2d(extend(image, self.radius), self.kernels)
