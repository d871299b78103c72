"""The Python front. Denoising goes straight to the core, and only training imports MONAI."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psl.catalog import overlay_file
from monai_psl.denoising import load
from monai_psl.denoising.cohort import Cohort
from monai_psl.errors import UsageError
from monai_psl.io import Scan


def denoise(
    source: str | os.PathLike | np.ndarray | torch.Tensor,
    output: str | os.PathLike | None = None,
    *,
    model: str | Path | None = None,
    dose_gain: float | None = None,
    noise_hu: float | None = None,
    strength: float | None = None,
    uncertainty: bool = False,
    spacing_mm: Sequence[float] | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    **options: Any,
) -> Any:
    """Denoise the scans under a path, or an image in memory.

    Args:
        source: a file or folder; an array or tensor in HU, ``[rows, columns]`` or
            ``[slices, rows, columns]``, with NaN for padding; or a `MetaTensor` as MONAI loads it.
        output: where to write, for a path.
        model: "cpsl" (the default), "psl", "hybrid", or a trained model's folder.
        strength: from 0, the input exactly, to 1, the model's full estimate. Each model has a default.
        uncertainty: also give each pixel's expected error.
        spacing_mm: of an array's axes. Without it, each slice is denoised by itself, as if of 0.7 mm pixels.
        options: for a path, the inference config's: `series`, `format`, `scale`, `overwrite`,
            `keep_private`, `distributed` and `quiet`.

    Returns:
        For a path, a `Summary`. For an image, a float32 one of the same type; with `uncertainty`, two.

    Raises:
        ScansFailed: after the rest of a batch is written. Any other `PslError` comes before.

    Example:
        >>> monai_psl.denoise("scans", "denoised")
        >>> clean = monai_psl.denoise(hu, spacing_mm=(2.0, 0.7, 0.7))
    """
    level = {"dose_gain": dose_gain, "noise_hu": noise_hu, "strength": strength}
    if isinstance(source, str | os.PathLike):
        if output is None or spacing_mm is not None:
            raise UsageError("To denoise a path, give `output` and no `spacing_mm`: files have their own.")
        cohort = Cohort.from_options(
            dataset_dir=source, output_dir=output, uncertainty=uncertainty, **options
        )
        return cohort.denoise(load(model, **level, device=device, precision=precision))
    if output is not None or options:
        raise UsageError(f"'{next(iter(options), 'output')}' does not apply to an image in memory.")
    loaded = load(model, **level, device=device, precision=precision)
    return loaded(source, spacing_mm=spacing_mm, uncertainty=uncertainty)


def train(
    source: str | os.PathLike | Sequence[Scan] | None,
    output: str | os.PathLike,
    *,
    model: str | Path | None = None,
    minutes: float | None = None,
    iterations: int | None = None,
    from_scratch: bool = False,
    resume: bool = False,
    overlays: Sequence[str | os.PathLike] = (),
    **overrides: Any,
) -> Path:
    """Train on noisy scans alone, and return the folder of the model, which is a complete bundle.

    Args:
        source: a file or folder; scans that are open already; or None for simulated ones.
        model: the model to start from: "cpsl" (the default), "psl", "hybrid", or a trained model's folder.
        minutes: a budget in time. With `iterations` as well, the first to be reached ends training.
        from_scratch: start from random weights instead of the model's.
        resume: continue from the checkpoint in `output`.
        overlays: configs to merge in: paths, or the names of those that come with the package.
        overrides: any key of the training config, such as `seed`, `learning_rate`, `mlflow` or `overwrite`.

    Example:
        >>> folder = monai_psl.train("scans", "my_model", minutes=5)
    """
    from monai_psl.workflow import build, open_config

    given = {"minutes": minutes, "iterations": iterations, "from_scratch": from_scratch, "resume": resume}
    # What was not given must not undo an overlay's choice.
    overrides.update(
        {name: value for name, value in given.items() if value is not None and value is not False}
    )
    overrides.update(dataset_dir=source, output_dir=output)
    with torch.random.fork_rng(devices=[]):
        parser = open_config("train", model, overrides, [overlay_file(overlay) for overlay in overlays])
        build(parser, "train#trainer").run()
    return Path(output).expanduser()
