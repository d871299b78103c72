"""A running average of a network's weights."""

import copy
from typing import Any

import torch
from monai.engines import IterationEvents
from torch.optim.swa_utils import get_ema_multi_avg_fn

from monai_psl.engines import DenoiserTrainer


class AveragedWeights:
    """An exponential moving average, to validate and save in place of the live weights.

    Args:
        decay: 0 follows the live weights exactly.

    Attributes:
        network: a copy of the network that holds the average.
    """

    def __init__(self, network: torch.nn.Module, *, decay: float = 0.995) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self.decay = decay

    def attach(self, trainer: DenoiserTrainer) -> None:
        trainer.add_event_handler(IterationEvents.MODEL_COMPLETED, self._update)

    def checkpoint_state(self) -> dict[str, Any]:
        return {"result": self.network.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["result"])

    @torch.no_grad()
    def _update(self, trainer: DenoiserTrainer) -> None:
        # Early on the average forgets faster, so that a short training is not held back by its start.
        iteration = trainer.state.iteration
        blend = get_ema_multi_avg_fn(min(self.decay, iteration / (iteration + 10)))
        blend(list(self.network.parameters()), list(trainer.network.parameters()), iteration)
        for averaged, buffer in zip(self.network.buffers(), trainer.network.buffers(), strict=True):
            averaged.copy_(buffer)
