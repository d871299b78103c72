"""What a user might write for a config of their own."""

import os
from pathlib import Path

import torch
from ignite.engine import Events
from monai.engines import IterationEvents

from monai_psl.networks import PSLNet


class Interrupt:
    """Presses Ctrl-C."""

    def __init__(self, iteration):
        self.iteration = iteration

    def attach(self, engine):
        @engine.on(Events.ITERATION_STARTED(once=self.iteration))
        def _():
            raise KeyboardInterrupt


def interrupt_at(iteration):
    return {"+train#handlers": [{"_target_": "tests.workflow.parts.Interrupt", "iteration": iteration}]}


class NoteRates:
    def attach(self, engine):
        self.rates = []

        @engine.on(IterationEvents.BACKWARD_COMPLETED)
        def _():
            self.rates.append(engine.optimizer.param_groups[0]["lr"])


class SaveEachRank:
    def attach(self, engine):
        @engine.on(Events.ITERATION_COMPLETED)
        def _():
            state = {"weights": engine.network.state_dict(), "batch": engine.state.batch["image"]}
            torch.save(state, Path(f"rank{os.environ['RANK']}.pt"))


class OwnNet(PSLNet):
    def __init__(self, *, extra):
        super().__init__(width=4, depth=1)
        assert isinstance(extra, torch.nn.Module)
