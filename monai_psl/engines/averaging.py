"""A running average of a network's weights."""

import copy

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from monai_psl.networks import Denoiser


class AveragedWeights:
    """An exponential moving average, which the trainer validates and saves in place of the live weights.

    Attributes:
        network: a copy of the network that holds the average.
    """

    def __init__(self, network: Denoiser, *, decay: float = 0.995) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self.decay = decay

    @torch.no_grad()
    def update(self, live: Denoiser, iteration: int) -> None:
        # Early on the average forgets faster, so that a short training is not held back by its start.
        blend = get_ema_multi_avg_fn(min(self.decay, iteration / (iteration + 10)))
        blend(list(self.network.parameters()), list(live.parameters()), iteration)
        for averaged, buffer in zip(self.network.buffers(), live.buffers(), strict=True):
            averaged.copy_(buffer)
