"""Keeping faint lesions and specks, which squared error alone would have a network erase."""

import torch
from torch import Tensor

from monai_psl.losses.recorrupted import RecorruptedLoss

# For a network with one estimate, which must serve both ends.
_SHARE_OF_SECOND_WEIGHT = 0.2


class LesionKeepingLoss(RecorruptedLoss):
    """`RecorruptedLoss`, plus a weighted squared error of the estimate that keeps lesions, ``pred[:, 2]``.

    The label's fifth channel is that error's weight, which is high on inserted lesions and specks. A weight
    acts as a frequency: to the first estimate lesions are rare, and to the second they are everywhere.

    Args:
        second_weight: of the second estimate's error.
    """

    def __init__(self, *, second_weight: float = 0.12, variance_weight: float = 0.01) -> None:
        super().__init__(variance_weight)
        self.second_weight = second_weight

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        if label.shape[1] < 5:
            label = torch.cat([label, label[:, 1:2]], 1)
        target_hu, weight, sigma_hu, target_variance, findings_weight = label.unbind(1)
        if pred.shape[1] < 3:
            mixed = weight.lerp(findings_weight, _SHARE_OF_SECOND_WEIGHT)
            return super().forward(pred, torch.stack([target_hu, mixed, sigma_hu, target_variance], 1))
        first, second = (
            ((pred[:, [0, 2]] - target_hu[:, None]) / sigma_hu.clamp(min=0.01)[:, None]).square().unbind(1)
        )
        patch_weight = weight.sum((1, 2)) + 1e-6
        # As under the first error's root, no patch dominates a batch.
        first_rms = ((weight * first.detach()).sum((1, 2)) / patch_weight + 1e-4).sqrt()
        kept = ((findings_weight * second).sum((1, 2)) / first_rms).sum() / patch_weight.sum()
        return super().forward(pred, label) + self.second_weight * kept
