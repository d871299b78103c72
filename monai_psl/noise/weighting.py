"""Soft choices and weighted means over cells."""

import numpy as np
import torch
from torch import Tensor

_SMOOTHING_ALONG_Z_MM = 2.5
# In widths. Further tails add nothing but denormal numbers, which a CPU multiplies slowly.
_REACH = 7


def rise(value: Tensor, start: float, end: float | Tensor) -> Tensor:
    """A soft threshold, so that a small change to a scan changes its measurement little."""
    return ((value - start) / (end - start)).clamp(0, 1)


def low_end(value: Tensor, weight: Tensor, share: float = 1 / 12) -> Tensor:
    """The mean of the lowest values, which hold `share` of the weight."""
    ordered, order = value.flatten().sort()
    weight = weight.flatten()[order]
    counted = weight * (1 - rise(weight.cumsum(0) - weight / 2, 0.0, 2 * share * weight.sum() + 1e-9))
    return (ordered @ counted / counted.sum().clamp(min=1e-9)).clamp(min=1e-6)


def local_mean(values: Tensor, weight: Tensor, positions_mm: np.ndarray, width_cells: float = 1.1) -> Tensor:
    """Weighted local means of [slices, channels, h, w], which reach further where weight is scarce."""

    def gaussian(places: Tensor, width: float) -> Tensor:
        widths = ((places[:, None] - places) / width).abs()
        return (torch.exp(-0.5 * widths.clamp(max=_REACH) ** 2) * (widths < _REACH)).to(values)

    stacked = torch.cat([values * weight[:, None], weight[:, None]], 1)
    along_z = gaussian(torch.from_numpy(positions_mm), _SMOOTHING_ALONG_Z_MM)
    stacked = (along_z @ stacked.flatten(1)).view_as(stacked)
    rows, columns = (torch.arange(count, device=values.device) for count in values.shape[2:])
    total = 1e-3 * stacked.mean((2, 3), keepdim=True) + 1e-6 * stacked.mean((0, 2, 3), keepdim=True)
    for width, share in ((width_cells, 1.0), (3 * width_cells, 0.015)):
        total = total + share * gaussian(rows, width) @ stacked @ gaussian(columns, width)
    return total[:, :-1] / total[:, -1:].clamp(min=1e-20)


def lower_envelope(values: Tensor, weight: Tensor, positions_mm: np.ndarray) -> Tensor:
    """Local means of [slices, channels, h, w] that follow the cells where the first channel is low."""
    lowness = weight
    for _ in range(3):
        around = local_mean(values[:, :1].log(), lowness, positions_mm, width_cells=1.5)[:, 0].exp()
        lowness = weight / (values[:, 0] / around).clamp(min=1) ** 6
    return local_mean(values, lowness, positions_mm, width_cells=1.5)
