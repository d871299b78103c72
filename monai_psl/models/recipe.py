"""Writing a trained model as a complete bundle."""

import copy
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psl import __version__
from monai_psl.catalog import METADATA_FILE, WEIGHTS_FILE
from monai_psl.models.spec import FORMAT_VERSION, SECTION, ModelSpec, is_plain

_COPIED = ("LICENSE", "configs/inference.yaml", "configs/evaluate.yaml")
_CARD = "docs/README.md"
_TRAIN_CONFIG = "configs/train.yaml"
BUNDLE_FILES = (str(WEIGHTS_FILE), str(METADATA_FILE), _TRAIN_CONFIG, _CARD, *_COPIED)


@dataclass(frozen=True)
class TrainingRecord:
    """What a training did. It names no scan, so it may travel with the model."""

    data: str
    started_from: str
    iterations: int
    minutes: float
    seed: int
    validation_before: float
    validation_after: float

    @property
    def improved(self) -> bool:
        return self.validation_after < self.validation_before


@dataclass(frozen=True)
class Recipe:
    """The bundle that a training runs, as it was written.

    Attributes:
        folder: where its other configs are.
        metadata: its metadata, with nothing evaluated.
        train_config: the text of its training config with overlays merged in, less this run's options.
        network_args: the arguments that this run changes, with nothing evaluated.
    """

    folder: Path
    metadata: Mapping[str, Any]
    train_config: str
    network_args: Mapping[str, Any]

    def describe(self, spec: ModelSpec) -> dict[str, Any]:
        """The "monai_psl" section of the metadata. A user's own objects are saved as they were written."""
        written = {**self.metadata[SECTION]["network_args"], **self.network_args}
        arguments = {k: v if is_plain(v) else written[k] for k, v in spec.network_args.items()}
        return {"format_version": FORMAT_VERSION, **vars(spec), "network_args": arguments}

    def write(
        self, folder: Path, spec: ModelSpec, weights: Mapping[str, Any], record: TrainingRecord, channels: int
    ) -> None:
        """Write the bundle. Its weights come last, so a folder that has them is complete.

        Args:
            channels: of the network's prediction, which an overlay may have changed.
        """
        data_format = copy.deepcopy(self.metadata["network_data_format"])
        if (pred := data_format["outputs"]["pred"])["num_channels"] != channels:
            pred.update(num_channels=channels, channel_def={"0": "estimate"})
        metadata = {
            **self.metadata,
            "monai_version": version("monai"),
            "pytorch_version": torch.__version__.partition("+")[0],
            "numpy_version": np.__version__,
            "required_packages_version": {"monai-psl": __version__},
            "data_source": f"{record.data}; started from {record.started_from}",
            "network_data_format": data_format,
            "training": vars(record),
            SECTION: self.describe(spec),
        }
        texts = {
            str(METADATA_FILE): json.dumps(metadata, indent=2) + "\n",
            _TRAIN_CONFIG: self.train_config,
            _CARD: _model_card(spec, record),
        }
        with _replacing(folder / WEIGHTS_FILE) as partial:
            save_tensors({name: tensor.cpu().contiguous() for name, tensor in weights.items()}, partial)
            for name, text in texts.items():
                with _replacing(folder / name) as path:
                    path.write_text(text, encoding="utf-8")
            for name in filter(lambda name: (self.folder / name).exists(), _COPIED):
                with _replacing(folder / name) as path:
                    shutil.copyfile(self.folder / name, path)


def save_tensors(content: Any, path: Path) -> None:
    """`torch.save`, so that a kill leaves the old file or the new one."""
    with _replacing(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _model_card(spec: ModelSpec, record: TrainingRecord) -> str:
    kept = "" if record.improved else " Training did not improve on the starting weights, so these are they."
    return f"""# A trained `{spec.method}` denoiser

Made by monai-psl {__version__}. For research only: this is not a medical device.

| | |
|---|---|
| Network | `{spec.network}` |
| Input | {"CT in Hounsfield units" if spec.domain == "hu" else "Grey levels"} |
| Trained on | {record.data} |
| Started from | {record.started_from} |
| Budget | {record.iterations} iterations in {record.minutes:.1f} minutes, seed {record.seed} |
| Validation loss | {record.validation_before:.5g} before, {record.validation_after:.5g} after |
| Default strength | {spec.strength} |

Validation used held-out parts of the training data, and lower is better.{kept}
A model that started from other weights owes the credits in their model card too.

## Use

    monai-psl denoise SCANS -o OUT --model THIS_FOLDER
    python -m monai.bundle run inference --config_file THIS_FOLDER/configs/inference.yaml \\
        --dataset_dir SCANS --output_dir OUT

## Limits

Any denoiser can weaken faint, small structures. Check the results on scans unlike the training data.
"""
