"""What an unfinished training keeps in its model's folder, so that it can be resumed."""

import json
import shutil
from pathlib import Path
from typing import Any

from monai_psl.catalog import WEIGHTS_FILE
from monai_psl.engines.job import TrainingJob
from monai_psl.errors import UsageError
from monai_psl.models.folder import read_json, read_tensors
from monai_psl.models.recipe import BUNDLE_FILES, save_tensors
from monai_psl.models.spec import SECTION

# The options that a resumed training takes over, unless they are given again.
_CARRIED = ("minutes", "iterations", "seed", "from_scratch")


class Checkpoint:
    """The folder `checkpoint` inside a model's. It holds no pixels and no paths."""

    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self.folder = output_dir / "checkpoint"
        self.state_file = self.folder / "state.pt"
        self.mlflow_run_file = self.folder / "mlflow-run"
        self._run_file = self.folder / "run.json"

    def exists(self) -> bool:
        return self.state_file.is_file()

    def check_output(self, job: TrainingJob) -> None:
        """Refuse to replace anything unasked."""
        folder = self.output_dir
        if folder.is_file():
            raise UsageError(f"{folder} is a file. A model is a folder: choose another name.")
        if job.overwrite or (job.resume and self.exists()):
            return
        if self.exists():
            raise UsageError(
                f"{folder} holds an unfinished training. Continue it with --resume, or use --overwrite."
            )
        if (folder / WEIGHTS_FILE).exists():
            raise UsageError(f"{folder} holds a finished model. Choose another folder, or use --overwrite.")
        if taken := [name for name in (*BUNDLE_FILES, self.folder.name) if (folder / name).exists()]:
            raise UsageError(f"{folder} already has {taken[0]}. Choose another folder, or use --overwrite.")

    def begin(self, job: TrainingJob) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        run = {name: getattr(job, name) for name in _CARRIED}
        self._run_file.write_text(json.dumps({"options": run, SECTION: job.recipe.describe(job.spec)}))

    def run(self) -> dict[str, Any]:
        """How the training began: its "options", and its model as a metadata section."""
        return read_json(self._run_file)

    def save(self, state: dict[str, Any]) -> None:
        save_tensors(state, self.state_file)

    def load(self) -> dict[str, Any]:
        return read_tensors(self.state_file)

    def remove(self) -> None:
        shutil.rmtree(self.folder)
