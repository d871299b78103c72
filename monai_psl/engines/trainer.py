"""The one trainer. Methods differ only in the network, loss and transforms that a config gives it."""

from __future__ import annotations

import logging
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from ignite.engine import EventEnum, Events
from monai.engines import IterationEvents, Trainer
from monai.inferers import Inferer, SimpleInferer
from torch import Tensor

from monai_psl.denoising.device import autocast
from monai_psl.engines.batches import Batch, BatchTransform, PatchBatches, to_device
from monai_psl.engines.budget import Budget
from monai_psl.errors import PslError, UsageError
from monai_psl.losses.stock import for_patch_labels

_REPORT_EVERY_S = 0.5
# A loss this many times the first one's size has diverged, although it is finite.
_DIVERGED_RATIO = 1e4


class Diverged(PslError):
    """The loss blew up."""


class TrainerEvents(EventEnum):
    #: Before anything is written. A handler may call `terminate`, and nothing more happens.
    PREPARING = "preparing"
    #: About twice a second, when "train_loss" and "learning_rate" in the metrics are new.
    LOSS_READ = "loss_read"


class DenoiserTrainer(Trainer):
    """Trains a network on batches for a budget. All else, from schedules to the model's writing, is handlers.

    Args:
        train_data_loader: any iterable of dictionaries with "image", "label" and perhaps "noise".
        budget: in minutes, iterations or both. Without it, `max_epochs` passes over the loader.
        max_epochs: the budget is cut into this many equal parts.
        prepare_batch: for `PatchDataset`'s samples, a `PatchBatches`.
        transform: rewrites each batch on the device, and may set its "label". The batch's "progress" is the
            share of the budget that is spent.
        distributed: under torchrun, train with DistributedDataParallel.
        train_handlers: MONAI's, this package's, or any object with ``attach(engine)``.
        required_handlers: attached first. A config keeps here those that no override should lose.

    Attributes:
        cleanup: handlers put here what must be closed however a run ends.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        network: torch.nn.Module,
        train_data_loader: Iterable[Batch],
        loss: Callable[[Tensor, Tensor], Tensor],
        optimizer: torch.optim.Optimizer,
        budget: Budget | None = None,
        max_epochs: int = 1,
        inferer: Inferer | None = None,
        prepare_batch: PatchBatches | None = None,
        transform: BatchTransform | None = None,
        max_gradient_norm: float | None = None,
        precision: str = "auto",
        seed: int = 0,
        distributed: bool = False,
        train_handlers: Sequence[Any] | None = None,
        required_handlers: Sequence[Any] = (),
    ) -> None:
        if type(max_epochs) is not int or max_epochs < 1:
            raise UsageError(f"max_epochs must be a positive whole number, not {max_epochs!r}.")
        self.budget = budget or Budget(iterations=max_epochs * len(train_data_loader))  # type: ignore[arg-type]
        epoch_length = sys.maxsize  # under a limit in time, the clock ends each epoch
        if self.budget.iterations and not self.budget.minutes:
            epoch_length = math.ceil(self.budget.iterations / max_epochs)
            max_epochs = math.ceil(self.budget.iterations / epoch_length)
        super().__init__(device, max_epochs, (), epoch_length, decollate=False, event_names=[TrainerEvents])
        self.logger.addFilter(without_errors)
        self.network, self.loader, self.loss_function, self.optimizer = (
            network,
            train_data_loader,
            loss,
            optimizer,
        )
        self.inferer, self.patch_batches, self.transform = (
            inferer or SimpleInferer(),
            prepare_batch,
            transform,
        )
        self.max_gradient_norm, self.precision, self.seed = max_gradient_norm, precision, seed
        self.state.rank = int(os.environ.get("RANK", 0)) if distributed else 0
        self.world_size = int(os.environ.get("WORLD_SIZE", 1)) if distributed else 1
        self.learning_rates = [float(group["lr"]) for group in optimizer.param_groups]
        self.cleanup = ExitStack()
        self._losses: list[Tensor] = []
        self._loss_limit, self._read_s = math.inf, 0.0
        self.add_event_handler(Events.ITERATION_COMPLETED, self._keep_time)
        self.handlers = [*required_handlers, *(train_handlers or ())]
        self._register_handlers(self.handlers)

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        return self.budget.progress(self.state.iteration)

    def skip_to(self, iteration: int, seconds_spent: float) -> None:
        """Take up a run where it stopped."""
        state, self.budget.seconds_spent = self.state, seconds_spent
        state.iteration = iteration
        by_share = self.budget.minutes or self.progress >= 1
        state.epoch = int(self.progress * state.max_epochs) if by_share else iteration // state.epoch_length

    def run(self) -> None:  # type: ignore[override]
        with self.cleanup, torch.inference_mode(False), torch.enable_grad():
            self.should_terminate = False
            self.fire_event(TrainerEvents.PREPARING)
            if self.should_terminate:
                return
            device = self.state.device
            self.cleanup.enter_context(
                torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
            )
            self._forward = self._in_parallel() if self.world_size > 1 else self.network
            self.data_loader = self._batches()
            super().run()

    def _in_parallel(self) -> torch.nn.Module:
        if not dist.is_initialized():
            device, processes = self.state.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            # NCCL refuses a GPU that two processes share.
            own_gpu = device.type == "cuda" and processes <= torch.cuda.device_count()
            dist.init_process_group("nccl" if own_gpu else "gloo", device_id=device if own_gpu else None)
            self.cleanup.callback(dist.destroy_process_group)
        return torch.nn.parallel.DistributedDataParallel(self.network, find_unused_parameters=True)

    def _batches(self) -> Iterator[Batch]:
        """One endless iterator, because Ignite would start a loader anew after each timed epoch."""
        seed = (self.seed + 1_000_003 * self.state.rank + 7919 * self.state.iteration) % 2**32
        torch.default_generator.manual_seed(seed)
        if self.state.device.type == "cuda":
            with torch.cuda.device(self.state.device):
                torch.cuda.manual_seed(seed)
        for offset, part in enumerate((getattr(self.loader, "dataset", None), self.transform)):
            if hasattr(part, "set_random_state"):
                part.set_random_state((seed + offset) % 2**32)  # type: ignore[union-attr]
        first = self.state.iteration
        while True:
            before = self.state.iteration
            for batch in self.loader:
                if (
                    self.state.iteration == first
                ):  # waiting for the first scans must not use up a short budget
                    self._read_s = self.budget.seconds_spent
                    self.budget.start()
                yield batch
            if self.state.iteration == before:
                raise PslError(f"The data ran out at iteration {before}, before the budget of {self.budget}.")

    def _iteration(self, engine: Any, batchdata: Batch) -> dict[str, Any]:
        with torch.no_grad():
            batch = to_device(batchdata, self.state.device)
            batch["progress"] = self.budget.progress(self.state.iteration - 1)
            loss = self.loss_function
            if self.patch_batches is not None and "valid" in batch:
                batch, loss = self.patch_batches(batch, self.transform), for_patch_labels(loss)
            elif self.transform is not None:
                batch = self.transform(batch)
        self.state.output = output = _StepOutput(image=batch["image"], label=batch["label"])
        self._forward.train()
        # In float32, this context only keeps a GPU from rounding to TF32, in the backward pass too.
        with autocast(self.state.device, self.precision):
            noise = [batch["noise"]] if "noise" in batch else []
            output["pred"] = self.inferer(batch["image"], self._forward, *noise)
            with torch.autocast(self.state.device.type, enabled=False):
                self.fire_event(IterationEvents.FORWARD_COMPLETED)
                output["loss"] = loss(output["pred"], batch["label"])
                self.fire_event(IterationEvents.LOSS_COMPLETED)
                self.optimizer.zero_grad()
                output["loss"].backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        if self.max_gradient_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm)
        self.optimizer.step()
        output.update(pred=output["pred"].detach(), loss=output["loss"].detach())
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        self._losses.append(output["loss"])
        if self._loss_limit == math.inf:
            self._loss_limit = _DIVERGED_RATIO * max(1.0, abs(self._mean_loss()))
        return output

    def _keep_time(self) -> None:
        state = self.state
        self.budget.read_clock(state.device if self.world_size > 1 else None)
        share = state.epoch / state.max_epochs if self.budget.minutes else 1
        epoch_over = self.progress >= share or state.iteration % state.epoch_length == 0
        # Losses are read only now and then, because each reading makes a GPU wait.
        if epoch_over or self.budget.seconds_spent - self._read_s >= _REPORT_EVERY_S:
            self._read_s = self.budget.seconds_spent
            loss = self._mean_loss()
            self._losses.clear()
            weights = torch.nn.utils.get_total_norm(self.network.parameters())
            if not (loss < self._loss_limit and math.isfinite(loss) and weights.isfinite()):
                raise Diverged(f"The loss diverged to {loss:.3g} by iteration {state.iteration}.")
            state.metrics.update(train_loss=loss, learning_rate=float(self.optimizer.param_groups[0]["lr"]))
            self.fire_event(TrainerEvents.LOSS_READ)
        if self.progress >= 1:
            state.max_epochs = state.epoch
        if epoch_over:
            self.terminate_epoch()

    def _mean_loss(self) -> float:
        loss = torch.stack(self._losses).mean()
        if self.world_size > 1:
            dist.all_reduce(loss)
        return float(loss) / self.world_size


class _StepOutput(dict[Any, Any]):
    def __missing__(self, key: Any) -> dict[str, Any]:
        """MONAI's handlers log ``output[0]`` by default, as of a decollated batch."""
        if key != 0:
            raise KeyError(key)
        return {"loss": self["loss"]}


def without_errors(record: logging.LogRecord) -> bool:
    """Ignite logs each exception before raising it, so a user would be told of every error twice."""
    return record.levelno < logging.ERROR
