"""One MLflow run for each training.

MONAI's own handler leaves a crashed run open, appends the next training to it, and logs every iteration.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlparse

from ignite.engine import Events

from monai_psl.console import Console
from monai_psl.engines import DenoiserTrainer, TrainerEvents
from monai_psl.engines.validator import metrics
from monai_psl.handlers.mlflow_store import connect, find_run, start_run
from monai_psl.handlers.model_writer import ModelWriter
from monai_psl.handlers.preview import draw_preview
from monai_psl.models.checkpoint import CheckpointFolder
from monai_psl.models.folder import write_files

_SEND_EVERY_S = 10.0
_LOCAL_SCHEMES = ("", "file", "sqlite")


class MLflowRun:
    """Logs a training's parameters, curves, previews and model, and ends the run with its true status.

    List it after `Checkpoints`, so that a resumed training continues its run.

    Args:
        writer: the trainer's, which knows the model and its scores.
        name: the model's. The run is named for it, the method and the network.
        upload_previews: send them to a remote server or artifact store too.
    """

    def __init__(
        self,
        *,
        writer: ModelWriter,
        name: str = "",
        experiment: str = "monai-psl",
        upload_previews: bool = False,
    ) -> None:
        self.writer, self.name, self.experiment, self.upload_previews = (
            writer,
            name,
            experiment,
            upload_previews,
        )
        self.kind = f"{writer.section['method']} {writer.section['network'].rpartition('.')[2]}"
        self.checkpoint = CheckpointFolder(writer.output_dir)
        self._pending: list[Any] = []
        self._sent_s, self._working = 0.0, True

    def attach(self, trainer: DenoiserTrainer) -> None:
        self.trainer = trainer
        if trainer.state.rank == 0:
            trainer.add_event_handler(TrainerEvents.PREPARING, self._check_store)
            trainer.add_event_handler(Events.STARTED, self._start)
            trainer.add_event_handler(TrainerEvents.LOSS_READ, self._log_training)
            trainer.add_event_handler(Events.COMPLETED, self._log_result)

    def _check_store(self) -> None:
        """Before any scan is read or any checkpoint written."""
        if not self.trainer.should_terminate:
            with connect() as client:
                client.get_experiment_by_name(self.experiment)

    def _start(self) -> None:
        trainer, evaluator = self.trainer, self.writer.evaluator
        name = f"{self.name} ({self.kind})" if self.name else self.kind
        earlier = self._earlier_run()
        self.client, self.run = earlier or start_run(self.experiment, name, self._parameters())
        self.run_id = self.run.info.run_id
        trainer.cleanup.push(self._end)
        if self.checkpoint.exists():
            write_files({self.checkpoint.mlflow_run_file: self.run_id})
        trainer.cleanup.enter_context(
            evaluator.add_event_handler(Events.EPOCH_COMPLETED, self._log_validation)
        )
        if trainer.state.iteration == 0:
            start = self.writer.selection.start
            self._note(metrics(start.scores, start.gain))
            self._preview("before", f"Before training: {self.kind}, from {self.writer.started_from}")

    def _end(self, kind: type[BaseException] | None, *_: object) -> None:
        status = "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        self._working = True
        self._send()
        with self._guarded():
            self.client.set_terminated(self.run_id, status)

    def _earlier_run(self) -> tuple[Any, Any] | None:
        """The run to continue, if any. One that a kill left open, and is not resumed, is closed."""
        if not self.checkpoint.mlflow_run_file.is_file():
            return None
        with connect() as client:
            earlier = find_run(client, self.checkpoint.mlflow_run_file.read_text())
            if earlier is not None and self.writer.resume:
                client.update_run(earlier.info.run_id, status="RUNNING")
                return client, earlier
            if earlier is not None and earlier.info.status == "RUNNING":
                client.set_terminated(earlier.info.run_id, "KILLED")
        return None

    def _parameters(self) -> dict[str, Any]:
        trainer, writer = self.trainer, self.writer
        return {
            **writer.section,
            "data": writer.data,
            "budget": trainer.budget,
            "seed": trainer.seed,
            "started_from": writer.started_from,
            "loss": type(trainer.loss_function).__name__,
            "optimizer": type(trainer.optimizer).__name__,
            "learning_rate": trainer.learning_rates[0],
            "batch_size": getattr(trainer.loader, "batch_size", None),
            "parameters": sum(parameter.numel() for parameter in trainer.network.parameters()),
            "device": trainer.state.device.type,
            "precision": trainer.precision,
            "processes": trainer.world_size,
        }

    def _log_training(self) -> None:
        self._note({key: self.trainer.state.metrics[key] for key in ("train_loss", "learning_rate")})
        if self.trainer.budget.seconds_spent - self._sent_s >= _SEND_EVERY_S:
            self._send()

    def _log_validation(self) -> None:
        evaluator = self.writer.evaluator
        self._note(metrics(evaluator.scores, evaluator.gain))

    def _log_result(self) -> None:
        from mlflow.entities import LoggedModelOutput

        writer, client, record = self.writer, self.client, self.writer.record
        kept = "the starting weights were kept" if record.kept_start else str(writer.selection.chosen.gain)
        self._preview("after", f"After training: {self.kind}, {kept}")
        if not self._working:
            return
        with self._guarded():
            client.set_tag(self.run_id, "kept_start", record.kept_start)
            client.set_tag(self.run_id, "mlflow.note.content", record.verdict)
            name = self.kind.replace(" ", "-")
            model = client.create_logged_model(self.run.info.experiment_id, name, source_run_id=self.run_id)
            for file in writer.files:
                folder = file.parent.as_posix() if file.parent.parts else None
                client.log_model_artifact(model.model_id, str(writer.output_dir / file), folder)
            client.finalize_logged_model(model.model_id, "READY")
            client.log_outputs(self.run_id, [LoggedModelOutput(model.model_id, record.iterations)])
            chosen = writer.selection.chosen
            figures = {f"model_{key}": value for key, value in metrics(chosen.scores, chosen.gain).items()}
            self._note(figures, model_id=model.model_id)

    def _preview(self, name: str, title: str) -> None:
        uris = (self.client.tracking_uri, self.run.info.artifact_uri)
        if self._working and (
            self.upload_previews or all(urlparse(uri).scheme in _LOCAL_SCHEMES for uri in uris)
        ):
            figure = draw_preview(self.writer.evaluator, title)
            with self._guarded():
                self.client.log_figure(self.run_id, figure, f"previews/{name}.png")

    def _note(self, values: dict[str, float], model_id: str | None = None) -> None:
        from mlflow.entities import Metric

        now_ms, step = int(time.time() * 1000), self.trainer.state.iteration
        self._pending += [
            Metric(key, value, now_ms, step, model_id=model_id) for key, value in values.items()
        ]

    def _send(self) -> None:
        if self._working:
            with self._guarded():
                self.client.log_batch(self.run_id, self._pending)
        self._pending, self._sent_s = [], self.trainer.budget.seconds_spent

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A tracking server that goes away must not cost the training."""
        try:
            yield
        except Exception as error:
            self._working = False
            Console().warn(f"MLflow stopped answering, and its run is incomplete: {error}")
