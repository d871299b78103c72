"""A model held in memory, for denoising many images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psl.engines import DenoisedSlab, ScanInferer
from monai_psl.io import Scan
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser
from monai_psl.workflow.config import build, open_config


@dataclass(frozen=True)
class LoadedModel:
    """The network and inferer that a model's inference config builds."""

    spec: ModelSpec
    network: Denoiser
    inferer: ScanInferer
    folder: Path

    def stream(self, scan: Scan, *, uncertainty: bool = False) -> Iterator[DenoisedSlab]:
        """The denoised scan, slab by slab."""
        return self.inferer.stream(scan, self.network, uncertainty=uncertainty)

    def __call__(
        self,
        image: np.ndarray | torch.Tensor,
        *,
        spacing_mm: Sequence[float] | None = None,
        uncertainty: bool = False,
    ) -> Any:
        """Denoise an image in memory, as `monai_psl.denoise` does."""
        return self.inferer.denoise(image, self.network, spacing_mm=spacing_mm, uncertainty=uncertainty)


def load(
    model: str | Path | None = None,
    *,
    strength: float | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
) -> LoadedModel:
    """Load a shipped model by its name, or a trained one from its folder."""
    parser = open_config("inference", model, {"strength": strength, "device": device, "precision": precision})
    return LoadedModel(*(build(parser, name) for name in ("spec", "network", "inferer", "bundle_root")))
