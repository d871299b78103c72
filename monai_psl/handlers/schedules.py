"""Learning-rate schedules. Each maps the share of the budget that is spent to a factor on the rate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ignite.engine import Events
from monai.handlers import LrScheduleHandler

from monai_psl.engines import DenoiserTrainer


class ScheduleHandler:
    """Sets the learning rate before each step. Unlike PyTorch's schedulers, it suits a budget in minutes.

    It stands aside if the trainer also has MONAI's `LrScheduleHandler`.
    """

    def __init__(self, schedule: Callable[[float], float] | None) -> None:
        self.schedule = schedule

    def attach(self, trainer: DenoiserTrainer) -> None:
        if not any(isinstance(handler, LrScheduleHandler) for handler in trainer.handlers):
            trainer.add_event_handler(Events.ITERATION_STARTED, self._set_rates)

    def _set_rates(self, trainer: DenoiserTrainer) -> None:
        factor = self.schedule(trainer.budget.progress(trainer.state.iteration - 1)) if self.schedule else 1.0
        for group, rate in zip(trainer.optimizer.param_groups, trainer.learning_rates, strict=True):
            group["lr"] = rate * factor


@dataclass(frozen=True, kw_only=True)
class WarmupCosine:
    """A straight rise over the first `warmup` of the budget, under half a cosine that ends at `final`."""

    warmup: float = 0.04
    final: float = 0.01

    def __call__(self, progress: float) -> float:
        rise = 0.05 + 0.95 * progress / self.warmup if progress < self.warmup else 1.0
        return rise * (self.final + (1 - self.final) * (1 + math.cos(math.pi * progress)) / 2)


@dataclass(frozen=True, kw_only=True)
class StepDecay:
    """The rate is multiplied by `factor` at each of the `milestones`."""

    milestones: Sequence[float]
    factor: float = 0.1

    def __call__(self, progress: float) -> float:
        return self.factor ** sum(progress >= milestone for milestone in self.milestones)
