"""The options of one training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch

from monai_psl.data import TrainingScans
from monai_psl.denoising.device import choose_device
from monai_psl.engines import Budget
from monai_psl.errors import UsageError
from monai_psl.io import Scan
from monai_psl.models import ModelSpec, parse_metadata
from monai_psl.models.checkpoint import CheckpointFolder
from monai_psl.options import CONVERTERS, convert_option


@dataclass(kw_only=True)
class TrainingJob:
    """Checks and converts a config's options, which docs/bundles.md explains. Making it changes nothing.

    A resumed training keeps its network, seed and budget. Only the budget may be given anew.
    """

    spec: ModelSpec
    bundle_root: Path
    output_dir: Path
    for_model: str | None = None
    model_changes: Mapping[str, Any] = field(default_factory=dict)
    default_minutes: float = 5.0
    dataset_dir: Path | Sequence[Scan] | None = None
    reference_dir: Path | Sequence[Scan] | None = None
    series: int | str | None = None
    scale: tuple[float, float] | None = None
    minutes: float | None = None
    iterations: int | None = None
    seed: int = 0
    from_scratch: bool = False
    resume: bool = False
    overwrite: bool = False
    device: str | torch.device = "auto"
    precision: Literal["auto", "float32"] = "auto"
    distributed: bool = False
    quiet: bool = False
    mlflow: bool = True
    experiment: str = "monai-psl"
    upload_previews: bool = False

    def __post_init__(self) -> None:
        if self.output_dir is None:
            raise UsageError("No folder was given for the model. Name one with --output_dir.")
        for option in filter(lambda option: option.name in CONVERTERS, fields(self)):
            value = getattr(self, option.name)
            setattr(
                self, option.name, option.default if value is None else convert_option(option.name, value)
            )
        if self.for_model not in (None, self.spec.method):
            raise UsageError(
                f"This recipe is for the {self.for_model} model, not {self.spec.method}. "
                f"Give --model {self.for_model}, or merge it into that bundle's config."
            )
        self.trained_spec = self.spec.changed(self.model_changes)
        self.checkpoint = CheckpointFolder(self.output_dir)
        self.resuming = self.resume and self.checkpoint.exists()
        if self.resuming:
            self._carry_over(self.checkpoint.run())

    @cached_property
    def torch_device(self) -> torch.device:
        return choose_device(self.device)

    @cached_property
    def scans(self) -> TrainingScans:
        return TrainingScans(
            self.dataset_dir,
            reference=self.reference_dir,
            series=self.series,
            scale=self.scale,
            quiet=self.quiet,
        )

    @property
    def budget(self) -> Budget:
        return Budget(
            self.minutes if self.minutes or self.iterations else self.default_minutes, self.iterations
        )

    @property
    def model_name(self) -> str:
        """The output folder's, unless an input's name is in it, which may be a patient's."""
        name = self.output_dir.absolute().name
        inputs = [path for path in (self.dataset_dir, self.reference_dir) if isinstance(path, Path)]
        stems = {part.partition(".")[0].lower() for path in inputs for part in path.absolute().parts[1:]}
        return "" if any(len(stem) > 2 and stem in name.lower() for stem in stems) else name

    @property
    def carried_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("minutes", "iterations", "seed", "from_scratch")}

    def _carry_over(self, run: Mapping[str, Any]) -> None:
        new_budget = self.minutes or self.iterations
        for name in ("seed", "from_scratch") + (() if new_budget else ("minutes", "iterations")):
            if (value := run["options"].get(name)) is not None:
                setattr(self, name, convert_option(name, value))
        if not (begun := parse_metadata(run)).has_user_parts:
            self.trained_spec = begun
