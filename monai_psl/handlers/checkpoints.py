"""Saving a training as it goes, and taking it up again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Events

from monai_psl.console import Console
from monai_psl.engines import DenoiserTrainer, Diverged, TrainerEvents
from monai_psl.errors import UsageError
from monai_psl.models.checkpoint import CheckpointFolder

_SAVE_EVERY_S = 20.0


class Checkpoints:
    """Saves to `output_dir`/checkpoint every 20 seconds and after each epoch, and clears that at the end.

    The state is the network's, the optimizer's, that of each `LrScheduleHandler`'s scheduler, and whatever
    a handler gives from ``checkpoint_state()`` and takes back in ``restore(state)``.

    Args:
        resume: continue from the checkpoint, if there is one.
        run: plain data on how the training began, which `CheckpointFolder.run` gives back.
    """

    def __init__(
        self,
        output_dir: str | Path,
        *,
        resume: bool = False,
        run: Mapping[str, Any] | None = None,
        quiet: bool = False,
    ) -> None:
        self.folder, self.resume, self.run, self.quiet = (
            CheckpointFolder(output_dir),
            resume,
            run or {},
            quiet,
        )

    def attach(self, trainer: DenoiserTrainer) -> None:
        self.trainer = trainer
        self.parts = [handler for handler in trainer.handlers if hasattr(handler, "checkpoint_state")]
        self.schedulers = [h.lr_scheduler for h in trainer.handlers if hasattr(h, "lr_scheduler")]
        trainer.add_event_handler(Events.STARTED, self._begin)
        if trainer.state.rank == 0:
            trainer.add_event_handler(TrainerEvents.LOSS_READ, self._save_now_and_then)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save)
            trainer.add_event_handler(Events.COMPLETED, self._finish)

    def _begin(self) -> None:
        resuming = self.resume and self.folder.exists()
        if resuming:
            self._restore(self.folder.load())
        if self.trainer.state.rank == 0:
            if foreign := self.folder.foreign_files():
                raise UsageError(f"{foreign[0]} is not a checkpoint's. Move it, or choose another folder.")
            if not resuming:
                self.folder.state_file.unlink(missing_ok=True)  # a kill must not pair it with the new run
            self.folder.begin(self.run)
            self._save()
        self.trainer.cleanup.push(self._after_error)

    def _restore(self, state: dict[str, Any]) -> None:
        trainer, console = self.trainer, Console(self.quiet or self.trainer.state.rank > 0)
        (loss, optimizer, *_, shapes), now = state["recipe"], self._recipe()
        if [loss, optimizer, shapes] != now:
            raise UsageError(
                f"The checkpoint in {self.folder.path} is of another network, loss or optimizer. "
                "Resume with the overlays and overrides that began it."
            )
        trainer.network.load_state_dict(state["live"])
        trainer.optimizer.load_state_dict(state["optimizer"])
        for scheduler, saved in zip(self.schedulers, state.get("schedulers", ()), strict=False):
            scheduler.load_state_dict(saved)
        if (rate := state["learning_rate"]) != trainer.learning_rates[0]:
            console.say(f"The learning rate was {rate:g}, and is now {trainer.learning_rates[0]:g}.")
            self._scale_rates(trainer.learning_rates[0] / rate)
        for part in self.parts:
            part.restore(state)
        trainer.skip_to(state["iteration"], state["seconds"])
        console.say(f"Resuming at iteration {trainer.state.iteration}.")

    def _scale_rates(self, factor: float) -> None:
        for group in self.trainer.optimizer.param_groups:
            group["lr"] *= factor
        for scheduler in filter(lambda scheduler: hasattr(scheduler, "base_lrs"), self.schedulers):
            scheduler.base_lrs = [rate * factor for rate in scheduler.base_lrs]

    def _recipe(self) -> list[Any]:
        """What must be the same for a checkpoint to make sense."""
        trainer = self.trainer
        shapes = {name: list(tensor.shape) for name, tensor in trainer.network.state_dict().items()}
        return [type(trainer.loss_function).__name__, type(trainer.optimizer).__name__, shapes]

    def _save_now_and_then(self) -> None:
        if self.trainer.budget.seconds_spent - self._saved_s >= _SAVE_EVERY_S:
            self._save()

    def _save(self) -> None:
        trainer = self.trainer
        state = {
            "recipe": self._recipe(),
            "learning_rate": trainer.learning_rates[0],
            "live": trainer.network.state_dict(),
            "optimizer": trainer.optimizer.state_dict(),
            "schedulers": [_loadable(scheduler.state_dict()) for scheduler in self.schedulers],
            "iteration": trainer.state.iteration,
            "seconds": trainer.budget.seconds_spent,
        }
        for part in self.parts:
            state.update(part.checkpoint_state())
        self.folder.save(state)
        self._saved_s = trainer.budget.seconds_spent

    def _finish(self) -> None:
        # Last of all, so that it outlives any other handler that fails at the end.
        self.trainer.cleanup.push(lambda kind, *_: None if kind else self.folder.remove())

    def _after_error(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if isinstance(error, Diverged):
            raise Diverged(
                f"{error} The last good checkpoint is kept in {self.folder.path}. "
                "Continue from it with --resume and a lower learning rate."
            ) from None
        # With a wrong config there is nothing to resume, and the mended command must not need --overwrite.
        state = self.trainer.state
        if isinstance(error, Exception) and state.rank == 0 and state.iteration <= 1 and not state.metrics:
            self.folder.remove()


def _loadable(state: dict[str, Any]) -> dict[str, Any]:
    """Without functions, which a file of weights alone may not hold, and which the config builds again."""
    return {key: value for key, value in state.items() if not callable(value)}
