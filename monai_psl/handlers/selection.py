"""Choosing the weights that a training leaves."""

from dataclasses import dataclass

import torch
from torch import Tensor

from monai_psl.engines.gain import Gain, Scores
from monai_psl.engines.validator import GainEvaluator

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Candidate:
    weights: Weights
    scores: Scores
    gain: Gain


class Selection:
    """Keeps the starting weights unless others are surely better. Random ones yield to any that seem so.

    Attributes:
        best: of the trained weights, the best that are sure; or, with none, the best.
    """

    def __init__(self, evaluator: GainEvaluator, *, from_scratch: bool) -> None:
        self.evaluator, self.from_scratch = evaluator, from_scratch
        scores = evaluator.set_start(checks_findings=not from_scratch)
        self.start = Candidate(copy_weights(evaluator.network), scores, Gain(0.0, 0.0))
        self.best: Candidate | None = None

    @property
    def chosen(self) -> Candidate:
        return self.best if self.best is not None and self._is_accepted(self.best.gain) else self.start

    def consider(self, scores: Scores) -> None:
        """The weights that the evaluator's network has now."""
        gain = Gain.between(self.start.scores, scores)
        if self.best is None or self._rank(gain) > self._rank(self.best.gain):
            self.best = Candidate(copy_weights(self.evaluator.network), scores, gain)

    def try_weights(self, weights: Weights) -> None:
        held = copy_weights(self.evaluator.network)
        self.evaluator.network.load_state_dict(weights)
        self.consider(self.evaluator.score())
        self.evaluator.network.load_state_dict(held)

    def try_part_way(self) -> None:
        """Half a step has up to three quarters of its gain, and half of its uncertainty and drawbacks."""
        if (whole := self.best) is None or self.from_scratch:
            return
        for share in (0.5, 0.25):
            # No part of a step has more than twice its gain for its uncertainty.
            if self.chosen is not self.start or 2 * whole.gain.db <= whole.gain.uncertainty_db:
                return
            pairs = zip(self.start.weights.items(), whole.weights.values(), strict=True)
            self.try_weights(
                {name: a.lerp(b, share) if a.is_floating_point() else b for (name, a), b in pairs}
            )

    def verdict(self) -> str:
        assert self.best is not None
        gain = self.best.gain
        how = "Measured" if self.start.scores.referenced else "Estimated"
        said = f"{how} gain over the starting weights: {gain}."
        if self.chosen is self.best:
            return said
        why = (
            f"The trained weights {gain.drawback}"
            if gain.drawback and gain.db > gain.uncertainty_db
            else "That is no sure gain"
        )
        return f"{said} {why}, so the model keeps the weights that it started from."

    def _is_accepted(self, gain: Gain) -> bool:
        return gain.db > 0 if self.from_scratch else gain.is_sure

    def _rank(self, gain: Gain) -> tuple[bool, float]:
        return self._is_accepted(gain), gain.db


def copy_weights(network: torch.nn.Module) -> Weights:
    return {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}
