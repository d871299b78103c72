"""Growing a trained network into a larger one that starts with the same results."""

import torch
from torch import Tensor

from monai_psl.networks import CPSL3DNet


@torch.no_grad()
def grow(small: CPSL3DNet, large: CPSL3DNet) -> None:
    """Copy `small` into `large`. New channels keep their random weights, but feed no old channel yet."""
    known = small.state_dict()
    for name, parameter in large.named_parameters():
        if name.startswith("to_gains"):
            old_gains = known[name].split(small.gain_widths)
            for part, old in zip(parameter.split(large.gain_widths), old_gains, strict=True):
                _embed(old, part)
        elif name in known:
            # A transposed convolution lists its inputs first.
            swapped = name.endswith("enlarge.weight")
            _embed(*(each.transpose(0, 1) if swapped else each for each in (known[name], parameter)))
        elif parameter.ndim == 4:  # a new layer, which follows a ReLU and so can pass its input on
            torch.nn.init.dirac_(parameter)


def _embed(old: Tensor, new: Tensor) -> None:
    new[: len(old)] = 0
    new[tuple(map(slice, old.shape))] = old
