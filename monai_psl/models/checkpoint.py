"""What an unfinished training keeps in its model's folder, so that it can be resumed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_psl.errors import PslError
from monai_psl.models.folder import read_json, read_tensors, tensor_bytes, write_files


class CheckpointFolder:
    """The folder `checkpoint` inside a model's. It holds no pixels and no paths, and may hold a user's files.

    Format 1 wrote the same files and keys, so its checkpoints resume as they are.
    """

    def __init__(self, output_dir: str | Path) -> None:
        self.path = Path(output_dir, "checkpoint")
        self.state_file, self.mlflow_run_file = self.path / "state.pt", self.path / "mlflow-run"
        self._run_file = self.path / "run.json"

    def is_ours(self) -> bool:
        """Whether a training began here. Its first act is to write `run.json`."""
        try:
            run = self.run()
        except PslError:
            return False
        return isinstance(run, dict) and isinstance(run.get("options"), dict)

    def exists(self) -> bool:
        return self.is_ours() and self.state_file.is_file()

    def foreign_files(self) -> list[Path]:
        """Files of someone else's that have the names of ours."""
        return [] if self.is_ours() else [path for path in self._files() if path.exists()]

    def begin(self, run: Mapping[str, Any]) -> None:
        write_files({self._run_file: json.dumps({"options": {}, **run})})

    def run(self) -> dict[str, Any]:
        """How the training began: its "options", and its model as a metadata section."""
        return read_json(self._run_file)

    def save(self, state: Mapping[str, Any]) -> None:
        write_files({self.state_file: tensor_bytes(state)})

    def load(self) -> dict[str, Any]:
        return read_tensors(self.state_file)

    def remove(self) -> None:
        for path in self._files():
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def _files(self) -> tuple[Path, ...]:
        return self.state_file, self.mlflow_run_file, self._run_file
