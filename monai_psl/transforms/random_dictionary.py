"""The dictionary twin of a random array transform."""

from typing import Self

import numpy as np
from monai.transforms import Randomizable

from monai_psl.transforms.dictionary import OnKeys


class RandOnKeys(Randomizable, OnKeys):
    """Draws anew for each key, and passes a seed, such as `Compose`'s, on to the array transform."""

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self.transform.set_random_state(seed, state)
        return self
