"""One MLflow run for each training.

MONAI's own handler leaves a crashed run open, appends the next training to it, and logs every iteration.
"""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse

import numpy as np
import torch
from ignite.engine import Events

from monai_psl.engines.mlflow_client import connect, find_run, start_run
from monai_psl.models import TrainingRecord
from monai_psl.models.recipe import BUNDLE_FILES

if TYPE_CHECKING:
    from monai_psl.engines.trainer import DenoiserTrainer

#: The trainer's event after it has read its recent losses, about twice a second.
REPORT = "report"
_SEND_EVERY_S = 10.0
_LOCAL_SCHEMES = ("", "file", "sqlite")


class MLflowRun:
    """A context that logs a trainer's parameters, curves and previews, and ends the run with its true status.

    Args:
        run_file: holds the run's id, so that a resumed training continues the run.
    """

    def __init__(self, trainer: DenoiserTrainer, run_file: Path, *, resume: bool) -> None:
        self.trainer, self.job, self.run_file, self.resume = trainer, trainer.job, run_file, resume
        self._pending: list[Any] = []
        self._sent_s = 0.0
        self._working = True

    def __enter__(self) -> MLflowRun:
        job, name = self.job, f"{self.job.spec.method} {time.strftime('%Y-%m-%d %H:%M:%S')}"
        self.client, run = self._earlier_run() or start_run(job.experiment, name, self._parameters())
        self.run_id = run.info.run_id
        self.run_file.write_text(self.run_id)
        local = all(
            urlparse(uri).scheme in _LOCAL_SCHEMES
            for uri in (self.client.tracking_uri, run.info.artifact_uri)
        )
        self._previews = local or self.job.upload_previews
        if self.trainer.state.iteration == 0:
            self._note(validation_loss=self.trainer.validation.before)
        self.trainer.add_event_handler(REPORT, self._log_training)
        self.trainer.add_event_handler(Events.EPOCH_COMPLETED, self._log_validation)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        status = "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        self._working = True
        self._send()
        self._call(self.client.set_terminated, status)

    def log_model(self, folder: Path, record: TrainingRecord) -> None:
        self._note(best_validation_loss=record.validation_after)
        self._call(self.client.set_tag, "improved", record.improved)
        for name in filter(lambda name: (folder / name).exists(), BUNDLE_FILES):
            self._call(self.client.log_artifact, str(folder / name), Path("model", name).parent.as_posix())

    def _earlier_run(self) -> tuple[Any, Any] | None:
        """The run to continue, if any. One that a kill left open, and is not resumed, is closed."""
        if not self.run_file.is_file():
            return None
        with connect() as client:
            earlier = find_run(client, self.run_file.read_text())
            if earlier is not None and self.resume:
                client.update_run(earlier.info.run_id, status="RUNNING")
                return client, earlier
            if earlier is not None and earlier.info.status == "RUNNING":
                client.set_terminated(earlier.info.run_id, "KILLED")
        return None

    def _parameters(self) -> dict[str, Any]:
        trainer, job = self.trainer, self.job
        return {
            **job.recipe.describe(job.spec),
            "data": trainer.dataset.describe(),
            "budget": trainer.budget,
            "seed": job.seed,
            "from_scratch": job.from_scratch,
            "loss": type(trainer.loss_function).__name__,
            "optimizer": type(trainer.optimizer).__name__,
            "learning_rate": trainer.learning_rates[0],
            "batch_shape": list(trainer.validation.batches[0]["image"].shape),
            "parameters": sum(parameter.numel() for parameter in trainer.network.parameters()),
            "device": job.torch_device.type,
            "processes": job.world_size,
        }

    def _log_training(self) -> None:
        metrics = self.trainer.state.metrics
        self._note(train_loss=metrics["train_loss"], learning_rate=metrics["learning_rate"])
        if self.trainer.budget.seconds_spent - self._sent_s >= _SEND_EVERY_S:
            self._send()

    def _log_validation(self) -> None:
        self._note(validation_loss=self.trainer.state.metrics["validation_loss"])
        if self._previews:
            self._call(
                self.client.log_image, self._preview(), f"previews/{self.trainer.state.iteration:07}.png"
            )

    def _preview(self) -> np.ndarray:
        """Held-out patches side by side. The rows are the input, the estimate, and their difference."""
        batch = self.trainer.validation.held_out[0]
        noisy = batch["image"][:8, batch["image"].shape[1] // 2]
        estimate = self.trainer.validation.predict(batch)[:8, 0]
        centre, spread = noisy.mean((1, 2), keepdim=True), noisy.std((1, 2), keepdim=True) + 1e-6
        rows = [(part / (5 * spread) + 0.5) for part in (noisy - centre, estimate - centre, noisy - estimate)]
        sheet = torch.cat([torch.cat(row.unbind(), 1) for row in rows])
        return (sheet.nan_to_num().clamp(0, 1) * 255).byte().cpu().numpy()

    def _note(self, **values: float) -> None:
        from mlflow.entities import Metric

        now_ms = int(time.time() * 1000)
        self._pending += [
            Metric(key, value, now_ms, self.trainer.state.iteration) for key, value in values.items()
        ]

    def _send(self) -> None:
        self._call(self.client.log_batch, self._pending)
        self._pending, self._sent_s = [], self.trainer.budget.seconds_spent

    def _call(self, method: Any, *arguments: Any) -> None:
        """A tracking server that goes away must not cost the training."""
        if not self._working:
            return
        try:
            method(self.run_id, *arguments)
        except Exception as error:
            self._working = False
            self.job.console.warn(f"MLflow stopped answering, and its run is incomplete: {error}")
