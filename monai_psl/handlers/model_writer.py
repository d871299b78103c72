"""The end of a training: which weights it leaves, and the bundle that holds them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Events

from monai_psl.catalog import METADATA_FILE, WEIGHTS_FILE
from monai_psl.console import Console
from monai_psl.data import PatchDataset, TeachingDataset
from monai_psl.engines import DenoiserTrainer, GainEvaluator, TrainerEvents
from monai_psl.engines.validator import metrics
from monai_psl.errors import UsageError
from monai_psl.handlers.selection import Selection
from monai_psl.models.checkpoint import CheckpointFolder
from monai_psl.models.writing import CARD_FILE, LICENSE_FILE, TrainingRecord, holds_a_model, write_model

SCRATCH = "scratch"


class ModelWriter:
    """Writes the `Selection`'s weights as a bundle. It refuses at the start to replace anything unasked.

    Args:
        evaluator: its network holds the starting weights at first, and is what is written.
        section: the model's description, for its metadata.
        configs: the text of each of the bundle's configs, by its name in the folder.
        started_from: "scratch", or a name for the starting weights.

    Attributes:
        record, files: what was written, once it is.
    """

    def __init__(
        self,
        output_dir: Path,
        *,
        evaluator: GainEvaluator,
        section: Mapping[str, Any],
        configs: Mapping[Path, str],
        started_from: str,
        overwrite: bool = False,
        resume: bool = False,
        quiet: bool = False,
    ) -> None:
        self.output_dir, self.evaluator, self.section, self.configs = output_dir, evaluator, section, configs
        self.started_from, self.overwrite, self.resume, self.quiet = started_from, overwrite, resume, quiet
        self._validated_at = -1

    def attach(self, trainer: DenoiserTrainer) -> None:
        self.trainer, self.console = trainer, Console(self.quiet or trainer.state.rank > 0)
        # A config cannot give MONAI's EarlyStopHandler the trainer, which is built from it.
        for handler in filter(lambda handler: hasattr(handler, "set_trainer"), self.evaluator.handlers):
            handler.set_trainer(trainer)
        trainer.add_event_handler(TrainerEvents.PREPARING, self._check_output)
        trainer.add_event_handler(TrainerEvents.PREPARING, self._find_data)
        trainer.add_event_handler(Events.STARTED, self._begin)
        trainer.add_event_handler(Events.COMPLETED, self._write)

    def checkpoint_state(self) -> dict[str, Any]:
        start, best = self.selection.start, self.selection.best or self.selection.start
        return {"started_from": self.started_from, "start": start.weights, "best": best.weights}

    def restore(self, state: dict[str, Any]) -> None:
        # Scored again, because the scans, and with them the held-out pixels, may have changed.
        if any(not tensor.equal(state["start"][name]) for name, tensor in state["best"].items()):
            self.selection.try_weights(state["best"])

    def _check_output(self) -> None:
        folder, checkpoint = self.output_dir, CheckpointFolder(self.output_dir)
        if any(path.is_file() for path in (folder, checkpoint.path)):
            raise UsageError(
                f"{folder if folder.is_file() else checkpoint.path} is a file. Choose another folder."
            )
        ours = holds_a_model(folder) or checkpoint.is_ours()
        names = [] if ours else [WEIGHTS_FILE, METADATA_FILE, *self.configs]
        if (
            foreign := [folder / name for name in names if (folder / name).exists()]
            + checkpoint.foreign_files()
        ):
            raise UsageError(
                f"{foreign[0]} is not a monai-psl model's, and would be replaced. Choose another folder."
            )
        if self.overwrite or (self.resume and checkpoint.exists()):
            return
        if checkpoint.exists():
            raise UsageError(
                f"{folder} holds an unfinished training. Continue it with --resume, or use --overwrite."
            )
        if (folder / WEIGHTS_FILE).exists():
            if not self.resume:
                raise UsageError(
                    f"{folder} holds a finished model. Choose another folder, or use --overwrite."
                )
            self.console.say(f"{folder} holds a finished model. To train it further, give it as --model.")
            self.trainer.terminate()
        elif not ours and (taken := [name for name in (LICENSE_FILE, CARD_FILE) if (folder / name).exists()]):
            raise UsageError(f"{folder} already has {taken[0]}. Choose another folder, or use --overwrite.")
        elif self.resume:
            self.console.say(f"{folder} holds no checkpoint, so training starts anew.")

    def _find_data(self, trainer: DenoiserTrainer) -> None:
        """Describing the scans finds them, so a wrong input fails before any handler has written."""
        if trainer.should_terminate:
            return
        dataset = getattr(trainer.loader, "dataset", None)
        # A dataset of the user's own could describe itself by its paths.
        self.data = (
            str(dataset) if isinstance(dataset, PatchDataset | TeachingDataset) else "the user's own data"
        )

    def _begin(self) -> None:
        trainer = self.trainer
        self.console.say(f"Training {self.section['method']} ({self.section['network']}) on {self.data}.")
        self.selection = Selection(self.evaluator, from_scratch=self.started_from == SCRATCH)
        trainer.cleanup.enter_context(
            self.evaluator.add_event_handler(Events.EPOCH_COMPLETED, self._consider)
        )
        self.console.say(f"From {self.started_from}, for {trainer.budget} on {trainer.state.device}.")

    def _consider(self) -> None:
        self._validated_at = self.trainer.state.iteration
        self.trainer.state.metrics.update(self.evaluator.state.metrics)
        self.selection.consider(self.evaluator.scores)

    def _write(self) -> None:
        trainer, selection = self.trainer, self.selection
        if self._validated_at != trainer.state.iteration:
            self.evaluator.run(trainer.state.epoch)
        if trainer.state.rank > 0:
            return
        selection.try_part_way()
        assert selection.best is not None
        figures = metrics(selection.chosen.scores, selection.best.gain)
        self.record = TrainingRecord(
            data=self.data,
            started_from=self.started_from,
            iterations=trainer.state.iteration,
            minutes=round(trainer.budget.seconds_spent / 60, 2),
            seed=trainer.seed,
            kept_start=selection.chosen is selection.start,
            verdict=selection.verdict(),
            **{name: round(value, 3) for name, value in figures.items()},
        )
        network: Any = self.evaluator.network
        network.load_state_dict(selection.chosen.weights)
        self.files = write_model(self.output_dir, self.section, network, self.configs, self.record)
        self.console.say(self.record.verdict)
        self.console.say(
            f"Wrote {self.output_dir}, after {self.record.iterations} iterations on {self.data}."
        )
