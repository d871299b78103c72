"""Training the paper's hybrid filter: its one synthetic image, and its loss."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss

from monai_psl.engines.patches import Batch
from monai_psl.engines.scans import ScanDataset
from monai_psl.errors import UsageError
from monai_psl.networks.hybrid.smoothing import Blur, sobel_magnitude

_SIZE_PX, _PATCH_PX = 256, 64


class TeachingDataset:
    """Patches of one teaching image and its one noisy copy; a second pair is held out.

    A batch has the same patch at each scale. Edge enhancer k learns the Sobel magnitude of the image
    blurred by `blurs_px[k]`, from a noisy copy of that. The neural filter learns from the first scale.

    Args:
        scans: the run's input, which must be absent.
        image, noise: random transforms that make the clean image, and corrupt it.
    """

    def __init__(self, scans: ScanDataset, *, image: Any, noise: Any, blurs_px: Sequence[float]) -> None:
        if scans.source is not None:
            raise UsageError(
                "The paper's hybrid filter learns from a synthetic image. Leave out --dataset_dir."
            )
        self.image, self.noise, self.blurs_px = image, noise, blurs_px

    def describe(self) -> str:
        return "one synthetic teaching image"

    def batches(self, context: int, device: torch.device) -> Iterator[Batch]:
        whole = self._pair(0, device)
        while True:
            top, left = torch.randint(_SIZE_PX - _PATCH_PX + 1, (2,)).tolist()
            yield {
                key: each[..., top : top + _PATCH_PX, left : left + _PATCH_PX] for key, each in whole.items()
            }

    def held_out(self, context: int, device: torch.device) -> list[Batch]:
        return [self._pair(1, device)]

    def _pair(self, seed: int, device: torch.device) -> Batch:
        sharp = self.image.set_random_state(2 * seed)(torch.empty(1, _SIZE_PX, _SIZE_PX, device=device))
        clean = torch.cat([Blur(blur_px)(sharp[None]) for blur_px in self.blurs_px])
        noisy = self.noise.set_random_state(2 * seed + 1)(clean).as_subclass(Tensor)
        return {"image": noisy, "label": torch.cat([clean, sobel_magnitude(clean)], 1)}


class TeachingLoss(_Loss):
    """The neural filter's mean squared error plus each edge enhancer's, in grey levels² over `scale`².

    It assumes a known clean image (Park, Lee and Lee 2015), and batches as `TeachingDataset` makes them:
    item k is scale k, and the label's channels are the clean image and its edge magnitude.
    """

    def __init__(self, *, scale: float = 255.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        if pred.shape[1] - 1 != len(label):
            raise UsageError(
                f"There are {pred.shape[1] - 1} edge enhancers and {len(label)} blurs. Give one blur each."
            )
        errors = torch.stack(
            [pred[0, 0] - label[0, 0], *(pred[k, 1 + k] - label[k, 1] for k in range(len(label)))]
        )
        return (errors / self.scale).square().mean((1, 2)).sum()
