"""Teaching a network to keep faint lesions, which squared error alone would have it erase.

Some patches get a twin that differs only by added lesions. The difference of the two outputs shows,
free of noise, how much of the lesions' contrast the network lets through.
"""

from __future__ import annotations

import torch
from torch import Tensor

from monai_psl.engines.recorrupted_loss import RecorruptedLoss

_PATCHES_FOR_EACH_TWIN = 4
_PIXELS_FOR_EACH_LESION = 900
_RADIUS_PX = (1.8, 4.4)
_SOFT_TISSUE_WITHIN_HU = 250
_ONE_LESION_HU2 = 2e4


def add_lesion_twins(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Append twins of the first quarter of a batch of single slices, for `LesionKeepingLoss`.

    The label gains a last channel with the lesions, in HU.
    """
    image, noise, label = batch["image"], batch["noise"], batch["label"]
    twins = len(image) // _PATCHES_FOR_EACH_TWIN
    lesions = _lesions(image[:twins])
    label = torch.cat([label, torch.cat([lesions, torch.zeros_like(image[twins:])])], 1)
    image, noise = torch.cat([image, image[:twins] + lesions]), torch.cat([noise, noise[:twins]])
    return {**batch, "image": image, "noise": noise, "label": label}


def _lesions(image: Tensor) -> Tensor:
    """Discs in soft tissue, near the limit of what can be seen: the smaller, the denser."""
    patches, _, rows, columns = image.shape
    draws = torch.rand(6, patches, rows * columns // _PIXELS_FOR_EACH_LESION, 1, 1, device=image.device)
    radius_px = _RADIUS_PX[0] * (_RADIUS_PX[1] / _RADIUS_PX[0]) ** draws[0]
    contrast_hu = (15 + 45 * draws[1]) * (2.7 / radius_px) ** 0.7 * (draws[2] - 0.5).sign()
    down = torch.arange(rows, device=image.device)[:, None] - rows * draws[3]
    across = torch.arange(columns, device=image.device) - columns * draws[4]
    discs = torch.sigmoid((radius_px - torch.hypot(down, across)) / (0.35 + 0.35 * draws[5]))
    around_hu = (discs * image).sum((2, 3), keepdim=True) / discs.sum((2, 3), keepdim=True)
    return (discs * (contrast_hu * (around_hu.abs() < _SOFT_TISSUE_WITHIN_HU))).sum(1, keepdim=True)


class LesionKeepingLoss(RecorruptedLoss):
    """`RecorruptedLoss`, plus the share of the twins' lesion contrast that the output lacks.

    Args:
        lesion_weight: the weight of that share. Overshoot earns nothing.
    """

    def __init__(self, *, lesion_weight: float = 0.1, variance_weight: float = 0.01) -> None:
        super().__init__(variance_weight)
        self.lesion_weight = lesion_weight

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        patches, twins = len(label), len(pred) - len(label)
        lesions, response = label[:twins, -1], pred[patches:, 0] - pred[:twins, 0]
        energy = lesions.square()
        lost = (energy - lesions * response).relu().sum() / (energy.sum() + _ONE_LESION_HU2)
        return super().forward(pred[:patches], label[:, :-1]) + self.lesion_weight * lost
