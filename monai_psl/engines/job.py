"""The options of one run, as a bundle's `initialize` hands them to its engines."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch

from monai_psl.console import Console
from monai_psl.denoising.device import choose_device
from monai_psl.engines.scans import ScanDataset
from monai_psl.io import Scan
from monai_psl.models import ModelSpec, Recipe, load_weights
from monai_psl.networks import Denoiser


@dataclass(kw_only=True)
class Job:
    """Options that every run has. docs/bundles.md explains each."""

    spec: ModelSpec
    bundle_root: Path
    dataset_dir: Path | Sequence[Scan] | None = None
    output_dir: Path | None = None
    series: int | None = None
    scale: tuple[float, float] | None = None
    overwrite: bool = False
    device: str | torch.device = "auto"
    precision: Literal["auto", "float32"] = "auto"
    distributed: bool = False
    quiet: bool = False

    @cached_property
    def torch_device(self) -> torch.device:
        return choose_device(self.device)

    @cached_property
    def scans(self) -> ScanDataset:
        return ScanDataset(self.dataset_dir, domain=self.spec.domain, series=self.series, scale=self.scale)

    @property
    def rank(self) -> int:
        return int(os.environ.get("RANK", 0)) if self.distributed else 0

    @property
    def world_size(self) -> int:
        return int(os.environ.get("WORLD_SIZE", 1)) if self.distributed else 1

    @property
    def console(self) -> Console:
        return Console(quiet=self.quiet or self.rank > 0)

    def place(self, network: Denoiser) -> Denoiser:
        """Put the network on this run's device, in the layout in which convolutions are fastest."""
        return network.to(self.torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def load_weights(self, network: Denoiser) -> Denoiser:
        load_weights(network, self.bundle_root)
        return self.place(network).eval()


@dataclass(kw_only=True)
class InferenceJob(Job):
    format: Literal["nifti"] | None = None
    keep_private: bool = False
    uncertainty: bool = False


@dataclass(kw_only=True)
class TrainingJob(Job):
    recipe: Recipe
    minutes: float | None = None
    iterations: int | None = None
    default_minutes: float = 5.0
    seed: int = 0
    from_scratch: bool = False
    resume: bool = False
    mlflow: bool = True
    experiment: str = "monai-psl"
    upload_previews: bool = False
