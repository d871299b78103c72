"""What a training's preprocessing does to every image, so that inference can do the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from monai.transforms import Compose, Randomizable
from torch import Tensor
from torch.nn import functional

from monai_psl.errors import UsageError
from monai_psl.transforms.four_phase import FourPhased
from monai_psl.transforms.normalize_hu import NormalizeHUd


@dataclass(frozen=True)
class InputEncoding:
    """``(hu + offset) / scale``, perhaps split into four phases."""

    offset: float = 0.0
    scale: float = 1.0
    four_phase: bool = False

    @classmethod
    def of(cls, preprocessing: Callable[[Any], Any] | None, key: str = "image") -> InputEncoding:
        """Random steps are augmentations, and do not count. Any other that changes values is refused."""
        found = cls()
        for step in Compose([] if preprocessing is None else [preprocessing]).flatten().transforms:
            if isinstance(step, Randomizable) or key not in getattr(step, "keys", (key,)):
                continue
            if isinstance(step, NormalizeHUd):
                offset = found.offset + step.transform.offset * found.scale
                found = replace(found, offset=offset, scale=found.scale * step.transform.scale)
            elif isinstance(step, FourPhased):
                found = replace(found, four_phase=True)
            elif not _keeps_values(step, key):
                raise UsageError(
                    f"Inference could not repeat what {type(step).__name__} does to '{key}' in training. "
                    "Normalize with NormalizeHUd, and augment with random transforms."
                )
        return found

    @property
    def scaling(self) -> dict[str, float]:
        """The offset and scale, as a model records them; empty if they change nothing."""
        return {} if (self.offset, self.scale) == (0, 1) else {"offset": self.offset, "scale": self.scale}

    def decode(self, batch: Tensor) -> Tensor:
        """Back to slices in HU. An odd size comes back one larger."""
        slices = functional.pixel_shuffle(batch, 2) if self.four_phase else batch
        return slices * self.scale - self.offset if self.scaling else slices


def _keeps_values(step: Callable[[Any], Any], key: str) -> bool:
    """Whether the step only moves, crops or pads pixels."""
    probe = torch.randperm(64 * 64, generator=torch.Generator().manual_seed(0)).view(1, 64, 64) - 1024.0
    result = step({name: probe.clone() for name in ("image", "label", "valid", "noise")})
    values = torch.as_tensor((result[0] if isinstance(result, list) else result)[key]).as_subclass(Tensor)
    if values.numel() == probe.numel():
        return torch.equal(values.flatten().sort().values.float(), probe.flatten().sort().values)
    return len(values[~torch.isin(values, probe)].unique()) <= 1
