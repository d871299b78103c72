"""Learning-rate schedules. Each maps the share of the budget that is spent to a factor on the rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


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
