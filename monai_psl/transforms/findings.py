"""Faint lesions and specks for a batch, which a denoiser must not take for noise."""

import torch
from torch import Tensor

from monai_psl.noise import findings
from monai_psl.noise.chance import Chance
from monai_psl.noise.field import SIGMA, SLICE_STEP, SPECTRUM
from monai_psl.noise.spectrum import band_autocorrelations
from monai_psl.transforms.recorrupt import stand_ins

_USUAL_PIXEL_MM, _USUAL_STEP_MM = 0.75, 2.0


def draw_findings(image: Tensor, noise: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Their contrast in HU, and their places from 0 to 1. Each is ``[2, *image.shape]``: lesions, specks."""
    chance, absent, drawn = Chance(seed), stand_ins(image).cpu(), []
    levels_hu = noise[:, SIGMA].flatten(1).median(1).values.tolist()
    # Fine grain hides less of a lesion than coarse grain of the same deviation.
    correlations = noise[:, SPECTRUM, 0, 0].cpu() @ band_autocorrelations()[:, 0, 1]
    masking = (2.2 ** -((0.6 - correlations) / 0.7).clamp(0, 1)).tolist()
    steps_mm = [step or _USUAL_STEP_MM for step in noise[:, SLICE_STEP].flatten(1)[:, 0].tolist()]
    for hu, missing, sigma_hu, share, step_mm in zip(
        image.cpu(), absent, levels_hu, masking, steps_mm, strict=True
    ):
        stack = hu[:1] if missing.all() else hu
        both = torch.stack(
            [
                findings.lesions(stack, share * sigma_hu, _USUAL_PIXEL_MM, step_mm, chance),
                findings.specks(stack, sigma_hu, chance),
            ],
            1,
        )
        drawn.append(torch.where(missing[:, None, None], both[:, :, len(stack) // 2, None], both))
    contrast_hu, places = torch.stack(drawn, 2).to(image.device)
    return contrast_hu, places


def findings_weights(weight: Tensor, in_lesion: Tensor, in_speck: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's weight in the estimate of lowest error, and in the one that keeps lesions."""
    in_lesion, in_speck = in_lesion.clamp(max=1), in_speck.clamp(max=1)
    return weight * (1 + 2 * in_speck - 0.6 * in_lesion), weight * (0.6 + 25 * in_speck + 24 * in_lesion)


def weighted_label(label: Tensor, places: Tensor) -> Tensor:
    """`LesionKeepingLoss`'s label, from `RecorruptedLoss`'s and the places that `draw_findings` gave."""
    first, second = findings_weights(label[:, 1:2], *places[:, :, places.shape[2] // 2, None])
    return torch.cat([label[:, :1], first, label[:, 2:4], second], 1)
