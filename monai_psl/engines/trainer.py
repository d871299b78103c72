"""The one trainer. Methods differ only in the network, loss and batch transform that a config gives it."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import IterationEvents, Trainer
from monai.inferers import Inferer
from torch import Tensor

from monai_psl.denoising.allocator import keep_freed_memory
from monai_psl.denoising.device import autocast
from monai_psl.engines.averaging import AveragedWeights
from monai_psl.engines.budget import Budget
from monai_psl.engines.job import TrainingJob
from monai_psl.engines.patches import Batch, TrainingData
from monai_psl.engines.session import Diverged, TrainingSession
from monai_psl.engines.tracking import REPORT
from monai_psl.engines.validation import BatchTransform, Loss, Validation, prepare, seeded
from monai_psl.models import TrainingRecord
from monai_psl.networks import Denoiser

_REPORT_EVERY_S = 0.5
# A loss this many times the first one's size has diverged, although it is finite.
_DIVERGED_RATIO = 1e4


class DenoiserTrainer(Trainer):
    """Trains for a budget, validates after each epoch, and writes the best weights as a bundle.

    Args:
        job: this run's options.
        max_epochs: the budget is cut into this many equal parts.
        schedule: from the share of the budget spent to a factor on the optimizer's learning rate.
        transform: rewrites each batch, and may set its "label". The batch's "progress" is that share.
        val_transform: the same for the held-out batches, applied once.
        val_loss: scores them, lower being better; `loss` by default.
        averaged: if given, this average of the weights is what is validated and saved.
        train_handlers: further Ignite handlers.
    """

    def __init__(
        self,
        *,
        job: TrainingJob,
        network: Denoiser,
        dataset: TrainingData,
        inferer: Inferer,
        loss: Loss,
        optimizer: torch.optim.Optimizer,
        max_epochs: int,
        schedule: Callable[[float], float] | None = None,
        transform: BatchTransform | None = None,
        val_transform: BatchTransform | None = None,
        val_loss: Loss | None = None,
        max_gradient_norm: float | None = None,
        averaged: AveragedWeights | None = None,
        train_handlers: Sequence[Any] | None = None,
    ) -> None:
        # An epoch ends when its share of the budget is spent, not after a number of batches.
        super().__init__(
            job.torch_device, max_epochs, (), epoch_length=sys.maxsize, decollate=False, event_names=[REPORT]
        )
        self.logger.disabled = True  # it would repeat every error that the user is told of
        self.job, self.dataset, self.inferer, self.loss_function = job, dataset, inferer, loss
        self.network, self.optimizer, self.schedule, self.averaged = network, optimizer, schedule, averaged
        self.transform, self.val_transform, self.val_loss = transform, val_transform, val_loss or loss
        self.max_gradient_norm = max_gradient_norm
        self.learning_rates = [float(group["lr"]) for group in optimizer.param_groups]
        minutes = job.default_minutes if job.minutes is None and job.iterations is None else job.minutes
        self.budget = Budget(minutes, job.iterations)
        self._losses: list[Tensor] = []
        self._loss_limit = math.inf
        self._reported_s = 0.0
        self.add_event_handler(Events.ITERATION_COMPLETED, self._keep_time)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._validate)
        self._register_handlers(train_handlers or ())

    @property
    def progress(self) -> float:
        return self.budget.progress(self.state.iteration)

    @property
    def result_network(self) -> Denoiser:
        return self.network if self.averaged is None else self.averaged.network

    def run(self) -> TrainingRecord:  # type: ignore[override]
        keep_freed_memory()
        session = TrainingSession(self)
        with ExitStack() as stack:
            self._forward: torch.nn.Module = self.job.place(self.network)
            if self.job.world_size > 1:
                if not dist.is_initialized():
                    gpu = self.state.device if self.state.device.type == "cuda" else None
                    dist.init_process_group("gloo" if gpu is None else "nccl", device_id=gpu)
                    stack.callback(dist.destroy_process_group)
                self._forward = torch.nn.parallel.DistributedDataParallel(self.network)
            self._copy_to_average()
            self.validation = Validation(
                self.job, self.dataset, self.result_network, self.val_transform, self.val_loss
            )
            stack.enter_context(session.running())
            self.state.epoch = min(int(self.progress * self.state.max_epochs), self.state.max_epochs - 1)
            seed = (self.job.seed + 1_000_003 * self.job.rank + 7919 * self.state.iteration) % 2**32
            with seeded(seed, self.transform):
                batches = self.dataset.batches(self.network.context, self.state.device)
                # The first batch waits for scans to be read, which must not use up a short budget.
                self.data_loader = itertools.chain([next(batches)], batches)
                self._reported_s = self.budget.seconds_spent
                self.budget.start()
                super().run()
            return session.finish()

    def _copy_to_average(self) -> None:
        if self.averaged is not None:
            self.job.place(self.averaged.network).load_state_dict(self.network.state_dict())

    def _iteration(self, engine: Any, batchdata: Batch) -> dict[str, Tensor]:
        progress = self.budget.progress(self.state.iteration - 1)
        batch = prepare(batchdata, self.transform, progress)
        for group, rate in zip(self.optimizer.param_groups, self.learning_rates, strict=True):
            group["lr"] = rate * (1.0 if self.schedule is None else self.schedule(progress))
        self._forward.train()
        with autocast(self.state.device, self.job.precision):
            pred = self.inferer(batch["image"], self._forward, batch.get("noise"))
        loss = self.loss_function(pred, batch["label"])
        self.optimizer.zero_grad()
        loss.backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        if self.max_gradient_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm, foreach=True)
        self.optimizer.step()
        if self.averaged is not None:
            self.averaged.update(self.network, self.state.iteration)
        self._losses.append(loss.detach())
        if self._loss_limit == math.inf:
            self._loss_limit = _DIVERGED_RATIO * max(1.0, abs(self._mean_loss()))
        return {
            "image": batch["image"],
            "label": batch["label"],
            "pred": pred.detach(),
            "loss": loss.detach(),
        }

    def _keep_time(self) -> None:
        self.budget.read_clock(self.state.device if self.job.world_size > 1 else None)
        epoch_over = self.progress >= self.state.epoch / self.state.max_epochs
        # Losses are read only now and then, because each reading makes a GPU wait.
        if epoch_over or self.budget.seconds_spent - self._reported_s >= _REPORT_EVERY_S:
            self._reported_s = self.budget.seconds_spent
            loss = self._mean_loss()
            self._losses.clear()
            weights = torch.nn.utils.get_total_norm(self.network.parameters())
            if not (loss < self._loss_limit and math.isfinite(loss) and weights.isfinite()):
                raise Diverged(f"The loss diverged to {loss:.3g} by iteration {self.state.iteration}.")
            self.state.metrics.update(train_loss=loss, learning_rate=self.optimizer.param_groups[0]["lr"])
            self.fire_event(REPORT)
        if epoch_over:
            self.terminate_epoch()

    def _mean_loss(self) -> float:
        loss = torch.stack(self._losses).mean()
        if self.job.world_size > 1:
            dist.all_reduce(loss)
        return float(loss) / self.job.world_size

    def _validate(self) -> None:
        self.state.metrics["validation_loss"] = self.validation()
        if self.progress >= 1:
            self.state.max_epochs = self.state.epoch
