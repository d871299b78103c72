"""`monai_psl.train`. MONAI is imported only when it is called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from monai_psl.io import Scan
from monai_psl.paths import user_path

Scans = str | os.PathLike | Sequence[Scan]


def train(
    source: Scans | None,
    output: str | os.PathLike,
    *,
    reference: Scans | None = None,
    model: str | Path | None = None,
    minutes: float | None = None,
    iterations: int | None = None,
    from_scratch: bool = False,
    resume: bool = False,
    overlays: Sequence[str | os.PathLike] = (),
    **overrides: Any,
) -> Path:
    """Train on noisy scans, and return the folder of the model, which is a complete bundle.

    Args:
        source: a file or folder; scans that are open already; or None for simulated ones.
        reference: the same scans at full dose, for those who have them.
        model: the model to start from, with its recipe: "cpsl" (the default), "psl", "hybrid", or a trained
            model's folder.
        minutes: a budget in time. With `iterations` as well, the first to be reached ends training.
        from_scratch: start from random weights instead of the model's.
        resume: continue from the checkpoint in `output`.
        overlays: configs to merge in: paths, or the names of those that come with the package.
        overrides: any key of the training config, such as `seed`, `learning_rate`, `mlflow` or `overwrite`.

    Example:
        >>> folder = monai_psl.train("scans", "my_model", minutes=5)
    """
    from monai_psl.workflow import build, open_training

    given = {
        "dataset_dir": source,
        "reference_dir": reference,
        "output_dir": output,
        "minutes": minutes,
        "iterations": iterations,
        "from_scratch": from_scratch,
        "resume": resume,
    }
    # What was not given must not undo an overlay's choice.
    overrides.update(
        {name: value for name, value in given.items() if value is not None and value is not False}
    )
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        build(open_training(model, overlays, overrides), "train#trainer").run()
    return user_path(output)
