"""Everything around a training's steps: its start, checkpoints, progress, and the model that it leaves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from monai_psl.engines.checkpoint import Checkpoint
from monai_psl.engines.tracking import REPORT, MLflowRun
from monai_psl.engines.validation import copy_weights
from monai_psl.errors import PslError, UsageError
from monai_psl.models import TrainingRecord, load_weights, weights_hash

if TYPE_CHECKING:
    from monai_psl.engines.trainer import DenoiserTrainer

_CHECKPOINT_EVERY_S = 20.0


class Diverged(PslError):
    """The loss blew up."""


class TrainingSession:
    """One call of a trainer's `run`. Making it gives the network the weights that training starts from."""

    def __init__(self, trainer: DenoiserTrainer) -> None:
        self.trainer, self.job, self.console = trainer, trainer.job, trainer.job.console
        if self.job.output_dir is None:
            raise UsageError("No folder was given for the model. Name one with --output_dir.")
        self.checkpoint = Checkpoint(self.job.output_dir)
        self.checkpoint.check_output(self.job)
        self.saved = self.checkpoint.load() if self.job.resume and self.checkpoint.exists() else None
        self.started_from = self._load_start()
        self.start_weights = copy_weights(trainer.network)
        self.data = trainer.dataset.describe()
        self.tracking: MLflowRun | None = None
        self.console.say(f"Training {self.job.spec.method} on {self.data}.")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Resumes, and reports and checkpoints for as long as the steps run."""
        trainer = self.trainer
        if self.saved is not None:
            self._resume(self.saved)
        begin = (
            f"Resuming at iteration {trainer.state.iteration}" if self.saved else f"From {self.started_from}"
        )
        self.console.say(f"{begin}, for {trainer.budget} on {self.job.torch_device}.")
        with ExitStack() as stack:
            if self.job.rank == 0:
                self.checkpoint.begin(self.job)
                self._save()
                if self.job.mlflow:
                    tracking = MLflowRun(trainer, self.checkpoint.mlflow_run_file, resume=bool(self.saved))
                    self.tracking = stack.enter_context(tracking)
                self.bar = stack.enter_context(self.console.bar("Training", 1.0, trainer.progress))
                stack.enter_context(trainer.add_event_handler(REPORT, self._report))
            try:
                yield
            except Diverged as error:
                raise Diverged(
                    f"{error} The last good checkpoint is kept in {self.checkpoint.folder}. "
                    "Continue from it with --resume and a lower learning rate."
                ) from None

    def finish(self) -> TrainingRecord:
        """Write the best weights as a model, and say how they compare with the start."""
        trainer, validation, folder = self.trainer, self.trainer.validation, self.checkpoint.output_dir
        record = TrainingRecord(
            data=self.data,
            started_from=self.started_from,
            iterations=trainer.state.iteration,
            minutes=round(trainer.budget.seconds_spent / 60, 2),
            seed=self.job.seed,
            validation_before=validation.before,
            validation_after=validation.best,
        )
        if self.job.rank > 0:
            return record
        self.bar.close()
        channels = validation.predict(validation.batches[0]).shape[1]
        self.job.recipe.write(folder, self.job.spec, validation.best_weights, record, channels)
        if self.tracking is not None:
            self.tracking.log_model(folder, record)
        self.checkpoint.remove()
        self.console.say(
            f"Training improved the validation loss from {validation.before:.5g} to {validation.best:.5g}."
            if record.improved
            else f"Training did not improve the validation loss of {validation.before:.5g}, "
            "so the model keeps the weights that it started from."
        )
        self.console.say(f"Wrote {folder}, after {record.iterations} iterations on {self.data}.")
        return record

    def _load_start(self) -> str:
        if self.saved is not None:
            if self.saved["recipe"] != self._recipe():
                raise UsageError(
                    f"The checkpoint in {self.checkpoint.folder} is of another network, loss or optimizer. "
                    "Resume with the overlays and overrides that began it."
                )
            if (rate := self.saved["learning_rate"]) != self.trainer.learning_rates[0]:
                self.console.say(
                    f"The learning rate was {rate:g}, and is now {self.trainer.learning_rates[0]:g}."
                )
            self.trainer.network.load_state_dict(self.saved["start"])
            return self.saved["started_from"]
        if self.job.resume:
            self.console.say(f"{self.checkpoint.output_dir} holds no checkpoint, so training starts anew.")
        if self.job.from_scratch:
            return "scratch"
        load_weights(self.trainer.network, self.job.bundle_root)
        return f"weights {weights_hash(self.job.bundle_root)}"

    def _resume(self, saved: dict[str, Any]) -> None:
        trainer, validation = self.trainer, self.trainer.validation
        # Scored again, because the scans, and with them the held-out patches, may have changed.
        validation.network.load_state_dict(saved["best"])
        validation()
        trainer.result_network.load_state_dict(saved["result"])
        trainer.network.load_state_dict(saved["live"])
        trainer.optimizer.load_state_dict(saved["optimizer"])
        trainer.state.iteration, trainer.budget.seconds_spent = saved["iteration"], saved["seconds"]

    def _recipe(self) -> list[Any]:
        """What must be the same for a checkpoint to make sense."""
        trainer = self.trainer
        parts = (trainer.loss_function, trainer.optimizer, trainer.transform)
        shapes = {name: list(tensor.shape) for name, tensor in trainer.network.state_dict().items()}
        return [*(type(part).__name__ for part in parts), shapes]

    def _state(self) -> dict[str, Any]:
        trainer = self.trainer
        return {
            "started_from": self.started_from,
            "recipe": self._recipe(),
            "learning_rate": trainer.learning_rates[0],
            "start": self.start_weights,
            "best": trainer.validation.best_weights,
            "result": trainer.result_network.state_dict(),
            "live": trainer.network.state_dict(),
            "optimizer": trainer.optimizer.state_dict(),
            "iteration": trainer.state.iteration,
            "seconds": trainer.budget.seconds_spent,
        }

    def _save(self) -> None:
        self.checkpoint.save(self._state())
        self._saved_at = (self.trainer.budget.seconds_spent, self.trainer.state.epoch)

    def _report(self) -> None:
        trainer = self.trainer
        losses = (
            f"loss {trainer.state.metrics['train_loss']:.4g}, best validation {trainer.validation.best:.4g}"
        )
        self.bar.set_postfix_str(losses, refresh=False)
        self.bar.update(trainer.progress - self.bar.n)
        seconds, epoch = self._saved_at
        if trainer.budget.seconds_spent - seconds >= _CHECKPOINT_EVERY_S or trainer.state.epoch > epoch:
            self._save()
