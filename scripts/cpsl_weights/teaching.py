"""Distillation. A teacher's estimate is a quieter target than the truth, of which much is unknowable."""

import torch
from anatomy import SLICES
from stacks import Stack
from torch import Tensor, nn

from monai_psl.denoising.device import autocast
from monai_psl.losses import LesionKeepingLoss
from monai_psl.noise import neighbour_indices
from monai_psl.noise.field import SLICE_CORRELATION, SLICE_STEP

_TEACHERS_SHARE = 0.7


@torch.no_grad()
def lesson(stack: Stack, teacher: nn.Module) -> Tensor:
    """Its two estimates less the target: [among neighbours or alone, SLICES, estimate, rows, columns]."""
    device = next(teacher.parameters()).device
    noisy, maps = stack.noisy.to(device), stack.maps.to(device)
    neighbours = neighbour_indices(float(maps[0, SLICE_STEP, 0, 0]) * torch.arange(SLICES), 2)
    alone = maps.clone()
    alone[:, SLICE_CORRELATION] = alone[:, SLICE_STEP] = 0
    with autocast(device, training=False):
        estimates = [
            torch.cat(
                [teacher(*pair)[:, [0, 2]] for pair in zip(images.split(2), told.split(2), strict=True)]
            )
            for images, told in ((noisy[neighbours], maps), (noisy[:, None], alone))
        ]
    return (torch.stack(estimates).cpu() - stack.target[:, None]).half()


class TaughtLoss(LesionKeepingLoss):
    """Draws both estimates partly to the teacher's. The label ends with those, less the target."""

    def __init__(self) -> None:
        super().__init__()
        self.variance_weight /= 1 - _TEACHERS_SHARE  # the variance learns from the truth alone

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        target_hu, weight, sigma_hu, _, findings_weight = label[:, :5].split(1, 1)
        errors = (pred[:, [0, 2]] - target_hu) / sigma_hu.clamp(min=0.01)
        apart = errors - label[:, 5:] / sigma_hu.clamp(min=0.01)
        # These weights give each pixel the slope that it has under the root of the loss on the truth.
        patch_weight = weight.sum((1, 2, 3)) + 1e-6
        rms = ((weight * errors[:, :1].detach().square()).sum((1, 2, 3)) / patch_weight + 1e-4).sqrt()
        weights = torch.cat([weight / 2, self.second_weight * findings_weight], 1)
        taught = ((weights * apart.square()).sum((1, 2, 3)) / rms).sum() / patch_weight.sum()
        return super().forward(pred, label[:, :5]).lerp(taught, _TEACHERS_SHARE)
