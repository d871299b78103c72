"""Moving features about with few passes over memory, which cost a CPU as much as the convolutions do."""

import torch
from torch import Tensor


def joined_channels_last(parts: list[Tensor], dtype: torch.dtype) -> Tensor:
    """`torch.cat` along the channels. They are joined row by row, so that turning them stays in the cache."""
    by_row = torch.cat([part.to(dtype).transpose(1, 2) for part in parts], 2)
    return by_row.transpose(1, 2).contiguous(memory_format=torch.channels_last)


def in_planes(features: Tensor) -> Tensor:
    """Channels-last features with each row of each channel in one piece."""
    return features.transpose(1, 2).contiguous().transpose(1, 2)


def scaled(features: Tensor, gains: Tensor) -> Tensor:
    """Their product, in place of `features` unless a gradient needs those."""
    return features * gains if features.requires_grad else features.mul_(gains)
