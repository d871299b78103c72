"""One seeded source of random choices."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike


class Chance:
    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator().manual_seed(self.integer(0, 2**31))

    def __call__(self, probability: float) -> bool:
        return bool(self.rng.uniform() < probability)

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def normal(self, deviation: float) -> float:
        return float(self.rng.normal(0, deviation))

    def integer(self, lowest: int, highest: int) -> int:
        return int(self.rng.integers(lowest, highest + 1))

    def sign(self) -> int:
        return 1 if self(0.5) else -1

    def pick(self, weights: ArrayLike) -> int:
        shares = np.asarray(weights, float) + 1e-12
        return int(self.rng.choice(len(shares), p=shares / shares.sum()))
