"""How much of a training is spent."""

import time
from dataclasses import dataclass, field

import torch
import torch.distributed as dist

_SHORTEST_EPOCH_S = 20.0


@dataclass
class Budget:
    """A limit in minutes, in iterations, or whichever of both comes first."""

    minutes: float | None = None
    iterations: int | None = None
    seconds_spent: float = 0.0
    _zero_s: float = field(default=0.0, repr=False)

    def epochs(self, at_most: int) -> int:
        """Fewer for a short time, which validation after each would use up."""
        return min(at_most, max(1, int(60 * self.minutes / _SHORTEST_EPOCH_S))) if self.minutes else at_most

    def start(self) -> None:
        self._zero_s = time.monotonic() - self.seconds_spent

    def read_clock(self, shared_on: torch.device | None) -> None:
        """With `shared_on`, every process takes the first one's time, so that all decide alike."""
        self.seconds_spent = time.monotonic() - self._zero_s
        if shared_on is not None:
            seconds = torch.tensor(self.seconds_spent, device=shared_on)
            dist.broadcast(seconds, 0)
            self.seconds_spent = float(seconds)

    def progress(self, iteration: int) -> float:
        by_time = self.seconds_spent / (60 * self.minutes) if self.minutes else 0.0
        return min(1.0, max(by_time, iteration / self.iterations if self.iterations else 0.0))

    def __str__(self) -> str:
        limits = (
            self.minutes and f"{self.minutes:g} min",
            self.iterations and f"{self.iterations} iterations",
        )
        return " or ".join(limit for limit in limits if limit)
