"""The Python front. Denoising goes straight to the core, and only training imports MONAI."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psl.denoising import Cohort, load
from monai_psl.errors import UsageError
from monai_psl.io import Scan
from monai_psl.paths import user_path
from monai_psl.training import train

__all__ = ["denoise", "load", "train"]

PathName = str | os.PathLike


def denoise(
    source: PathName | Iterable[PathName] | np.ndarray | torch.Tensor | None = None,
    output: PathName | None = None,
    *,
    model: str | Path | None = None,
    dose_gain: float | None = None,
    noise_hu: float | None = None,
    strength: float | None = None,
    uncertainty: bool = False,
    spacing_mm: Sequence[float] | None = None,
    scale: tuple[float, float] | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    **options: Any,
) -> Any:
    """Denoise the scans under one or more paths, or an image in memory.

    Give at most one of `dose_gain`, `noise_hu` and `strength`. The default is a dose gain of 4.

    Args:
        source: a file, folder or archive, or several; an array or tensor in HU, ``[rows, columns]`` or
            ``[slices, rows, columns]``, with NaN for padding; or a `MetaTensor` as MONAI loads it.
        output: where to write, for paths.
        model: "cpsl" (the default), "psl", "hybrid", or a trained model's folder.
        dose_gain: leave the noise of a scan at this many times the dose.
        noise_hu: leave this much noise in flat tissue. A quieter scan comes back unchanged.
        strength: from 0, the input exactly, to 1, the lowest error.
        uncertainty: also give each pixel's expected error, in HU.
        spacing_mm: of an array's axes. Without it, each slice is denoised by itself, as if of 0.7 mm pixels.
        scale: slope and intercept to HU, for scans in other units. The result is in those units.
        options: for paths, the rest of the command's: `list`, `shard` ("I/N" or a pair), `table`, `series`,
            `format`, `overwrite`, `keep_private` and `quiet`; and `distributed`, to share under torchrun.

    Returns:
        For paths, a `Summary`. For an image, a float32 one of the same type; with `uncertainty`, two.

    Raises:
        ScansFailed: after the rest of a batch is written. Any other `PslError` comes before.

    Example:
        >>> monai_psl.denoise(["site_a", "site_b.zip"], "denoised", noise_hu=12, table="noise.csv")
        >>> clean = monai_psl.denoise(hu, spacing_mm=(2.0, 0.7, 0.7))
    """
    level = {"dose_gain": dose_gain, "noise_hu": noise_hu, "strength": strength}
    if isinstance(source, np.ndarray | torch.Tensor):
        if output is not None or options:
            raise UsageError(f"'{next(iter(options), 'output')}' does not apply to an image in memory.")
        loaded = load(model, **level, device=device, precision=precision)
        return loaded(source, spacing_mm=spacing_mm, scale=scale, uncertainty=uncertainty)
    inputs = [] if source is None else [source] if isinstance(source, str | os.PathLike) else source
    paths = [_as_path(each) for each in inputs] if isinstance(inputs, Iterable) else None
    if paths is None or not all(isinstance(path, Path | Scan) for path in paths):
        raise UsageError(f"Expected paths, an array or a tensor, not this {type(source).__name__}.")
    if output is None or spacing_mm is not None:
        raise UsageError("To denoise a path, give `output` and no `spacing_mm`: files have their own.")
    if options.keys() & {"dataset_dir", "output_dir"}:
        raise UsageError("`dataset_dir` and `output_dir` are called `source` and `output` here.")
    options.update({name: _as_path(options[name]) for name in ("list", "table") if name in options})
    cohort = Cohort.from_options(
        dataset_dir=paths[0] if len(paths) == 1 and isinstance(paths[0], Path) else paths,
        output_dir=_as_path(output),
        scale=scale,
        uncertainty=uncertainty,
        **options,
    )
    return cohort.denoise(load(model, **level, device=device, precision=precision))


def _as_path(name: Any) -> Any:
    """As a `Path`, a name is safe from the rewriting that a bundle's options need."""
    return user_path(name) if isinstance(name, str | os.PathLike) else name
