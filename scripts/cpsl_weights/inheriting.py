"""Starting a network from a trained one of another shape."""

import torch
from torch import Tensor, nn

from monai_psl.networks import CPSL3DNet


@torch.no_grad()
def inherit(trained: CPSL3DNet, heir: CPSL3DNet) -> None:
    """Copy every layer that fits. An heir that is only wider and deeper starts with the same results.

    New channels keep their random weights, but feed no old channel yet. A layer of another kernel is new.
    """
    known = dict(trained.named_modules())
    for name, new in heir.named_modules():
        old = known.get(name)
        if old is None and isinstance(new, nn.Conv2d) and new.kernel_size == (3, 3):
            nn.init.dirac_(new.weight)  # it follows a ReLU, and so passes its input on
        elif new is heir.to_gains:
            for before, after in zip(trained.to_gains.parameters(), new.parameters(), strict=True):
                for parts in zip(
                    before.split(trained.gain_widths), after.split(heir.gain_widths), strict=True
                ):
                    _embed(*parts)
        elif hasattr(old, "weight") and old.weight.shape[2:] == new.weight.shape[2:]:
            # A transposed convolution lists its inputs first.
            outputs = int(isinstance(new, nn.ConvTranspose2d))
            _embed(old.weight.transpose(0, outputs), new.weight.transpose(0, outputs))
            _embed(old.bias, new.bias)


def _embed(old: Tensor, new: Tensor) -> None:
    new[: len(old)] = 0
    new[tuple(map(slice, old.shape))] = old
