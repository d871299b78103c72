"""Validation without references, on fixed held-out patches."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from monai.transforms import Randomizable
from torch import Tensor

from monai_psl.denoising.device import autocast
from monai_psl.engines.job import Job
from monai_psl.engines.patches import Batch, TrainingData
from monai_psl.networks import Denoiser

BatchTransform = Callable[[Batch], Batch]
Loss = Callable[[Tensor, Tensor], Tensor]


@contextmanager
def seeded(seed: int, transform: BatchTransform | None) -> Iterator[None]:
    """Seeds PyTorch and a random transform, and leaves the caller's own generator as it was."""
    with torch.random.fork_rng(
        devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    ):
        torch.manual_seed(seed)
        if isinstance(transform, Randomizable):
            transform.set_random_state(seed)
        yield


@torch.no_grad()
def prepare(batch: Batch, transform: BatchTransform | None, progress: float) -> Batch:
    """The transformed batch. Its label is the middle slice and its validity, unless it brings another."""
    batch = {**batch, "progress": progress}
    if transform is not None:
        batch = transform(batch)
    if "label" not in batch:
        middle = batch["image"].shape[1] // 2
        batch["label"] = torch.cat([batch["image"][:, middle, None], batch["valid"]], 1)
    return batch


class Validation:
    """Scores weights, and keeps the best. The patches and their labels are made once, so scores compare.

    Attributes:
        before: the loss of the weights that training started from.
        best: the lowest loss so far, and `best_weights` the weights that gave it.
    """

    def __init__(
        self, job: Job, data: TrainingData, network: Denoiser, transform: BatchTransform | None, loss: Loss
    ) -> None:
        self.job, self.network, self.loss = job, network, loss
        with seeded(0, transform):
            self.held_out = data.held_out(network.context, job.torch_device)
            self.batches = [prepare(batch, transform, progress=1.0) for batch in self.held_out]
        self.best, self.best_weights = math.inf, copy_weights(network)
        self.before = self()

    def __call__(self) -> float:
        losses = [self.loss(self.predict(batch), batch["label"]) for batch in self.batches]
        loss = float(torch.stack(losses).mean())
        if loss < self.best:
            self.best, self.best_weights = loss, copy_weights(self.network)
        return loss

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        with autocast(self.job.torch_device, self.job.precision):
            return self.network.eval()(batch["image"], batch.get("noise"))


def copy_weights(network: torch.nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}
