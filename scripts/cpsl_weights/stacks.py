"""Random training stacks: real and simulated anatomy, under the whole range of noise.

A real scan y has noise of its own. Its stack's input is y plus simulated noise, and its target the
network's estimate of the truth from y. The input adds nothing to y but noise, so the best prediction of
that estimate is also the best prediction of the truth.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from anatomy import SIZE_PX, SLICES, Anatomy, Volume, cut_from, phantom
from noise_bank import NoiseBank
from torch import Tensor
from torch.nn import functional

from monai_psl.noise import drawing_maps, findings, measure_noise
from monai_psl.noise.chance import Chance
from monai_psl.noise.draw import draw_slices, slice_mixing
from monai_psl.noise.field import SIGMA
from monai_psl.noise.fills import Clipping, without_fills
from monai_psl.noise.padding import fill_padding
from monai_psl.noise.phantom import Canvas
from monai_psl.noise.spectrum import polar_frequencies
from monai_psl.transforms.findings import findings_weights

_OWN_NOISE_SHARE = 0.08
_PHANTOM_SHARES = {"abdomen": 0.05, "chest": 0.025, "head": 0.045, "inserts": 0.03}
# This much of a scan's residual stays in its target, in case it held fine anatomy.
_RESIDUAL_KEPT = 0.15
_FREQUENCY = polar_frequencies(SIZE_PX, SIZE_PX)[0]
_AXIS = torch.linspace(-1, 1, SIZE_PX)


@dataclass
class Stack:
    """Images are `[SLICES, SIZE_PX, SIZE_PX]`."""

    noisy: Tensor
    target: Tensor
    weight: Tensor  # of each pixel in the loss
    findings_weight: Tensor  # the same for the estimate that keeps lesions
    maps: Tensor  # as measured on `noisy`, so that the network learns the measurement's faults
    target_variance: float = 0.0  # of the target's own noise, over the input's


def make_stack(volumes: list[Volume], bank: NoiseBank, chance: Chance) -> Stack:
    if volumes[0].is_cleaned and chance(_OWN_NOISE_SHARE):
        return _recorrupted(volumes[chance.pick([volume.share**0.3 for volume in volumes])], chance)

    anatomy, soft_noise_hu, is_real = _anatomy(volumes, chance)
    scanned = bank.take(anatomy.hu, chance)
    sharpness, mtf = scanned.sharpness, scanned.kernel.mtf(_FREQUENCY)
    noise_hu = soft_noise_hu * 2.6**sharpness
    # The open scans have been through a soft kernel already.
    response = (
        (mtf / _gaussian(0.5)).clamp(max=2) ** 0.5 if is_real else mtf * _gaussian(chance.uniform(0, 0.5))
    )
    clean, residual = _filtered(anatomy.hu, response), _filtered(anatomy.residual, response)
    noise = _reconstructed(noise_hu * scanned.noise, anatomy, noise_hu, chance) + residual
    clean, noise = clean + _RESIDUAL_KEPT * residual, noise - _RESIDUAL_KEPT * residual

    tissue = clean > -500
    sigma_hu = float(noise[tissue].abs().median()) / 0.675 if tissue.any() else noise_hu
    specks = lesions = torch.zeros(2, *clean.shape)
    if chance(0.7):
        specks = findings.specks(clean, sigma_hu, chance)
    if has_lesions := chance(0.6):
        lesions = findings.lesions(
            clean, sigma_hu / 2.2**sharpness, anatomy.pixel_mm, anatomy.step_mm, chance
        )
    clean = clean + specks[0] + lesions[0]
    noisy = clean + noise
    if chance(0.8):
        floor_hu = -1024 if chance(0.7) else -1000
        noisy, clean = noisy.clamp(min=floor_hu), clean.clamp(min=floor_hu)
    if chance(0.03):
        low_hu, high_hu = (
            (-1000, chance.uniform(0, 400))
            if chance(0.4)
            else (-chance.uniform(50, 200), chance.uniform(150, 300))
        )
        noisy, clean = noisy.clamp(low_hu, high_hu), clean.clamp(low_hu, high_hu)
    masked = _masked(noisy, clean, anatomy, chance)
    clipping = Clipping.find(masked.numpy())
    masked = without_fills(masked, clipping)
    maps = measure_noise(masked, anatomy.step_mm * np.arange(SLICES)).maps()
    weight = _reading_weight(clean) * masked.isfinite()
    first, second = findings_weights(weight, lesions[1], specks[1])
    # The second estimate learns only from stacks with lesions, or it would learn to tell them from the rest.
    return Stack(fill_padding(clipping.put_back(masked, noisy))[0], clean, first, has_lesions * second, maps)


def _anatomy(volumes: list[Volume], chance: Chance) -> tuple[Anatomy, float, bool]:
    """Anatomy, the noise to add to it on a soft kernel, and whether it is real."""
    noise_hu = chance.log_uniform(*((7, 17), (16, 52), (45, 170))[chance.pick([0.17, 0.66, 0.17])])
    region = chance.pick([*_PHANTOM_SHARES.values(), 1 - sum(_PHANTOM_SHARES.values())])
    # A scan's estimate is no truth beside noise much below its own, and a scan not yet cleaned even less.
    least = 0.7 if volumes[0].is_cleaned else 2.0
    shares = [one.share * (one.is_target and noise_hu > least * one.noise_hu) for one in volumes]
    if region < len(_PHANTOM_SHARES) or not any(shares):
        name = list(_PHANTOM_SHARES)[region % len(_PHANTOM_SHARES)]
        noise_hu *= chance.log_uniform(0.1, 0.5) if name == "head" else chance.log_uniform(0.3, 1)
        return phantom(name, chance), noise_hu, False

    anatomy = cut_from(volumes[chance.pick(shares)], chance)
    hu, residual = anatomy.hu, anatomy.residual * min(1, noise_hu / (1.3 * anatomy.noise_hu))
    if chance(0.13):
        # Faint soft tissue beside bone and air at hundreds of times the noise, as in a head.
        scale = chance.log_uniform(0.08, 0.4)
        tissue = (hu - 40).clamp(-200, 200)
        texture = 0.3 * residual * ((hu - 40 - tissue).abs() / 100).clamp(max=1) * (hu > -950)
        hu, residual, noise_hu = hu - (1 - scale) * tissue + texture, scale * residual, scale * noise_hu
    elif chance(0.3):  # another phase of contrast
        canvas = Canvas(hu, anatomy.pixel_mm, anatomy.step_mm, anatomy.step_mm, chance.rng)
        uptake = (chance.uniform(-0.5, 0.6) + 0.2 * canvas.field(45)[0]).clamp(min=-0.7)
        hu = hu + uptake * (hu - 30).clamp(0, 250)
    return replace(anatomy, hu=hu, residual=residual), noise_hu, True


def _reconstructed(noise: Tensor, anatomy: Anatomy, noise_hu: float, chance: Chance) -> Tensor:
    """Independent slices of back-projected noise, as other ways of reconstructing would leave them."""
    overlapping = chance(0.8 if anatomy.step_mm < 0.9 else 0.3)
    correlation = chance.uniform(0.35, 0.8) if overlapping else max(0, chance.uniform(-0.1, 0.35))
    # On scanners it falls as a Gaussian of the distance, or faster.
    by_lag = correlation ** torch.arange(1.0, SLICES) ** chance.uniform(1.9, 2.3)
    noise = (slice_mixing(by_lag, SLICES) @ noise.flatten(1)).view_as(noise)
    if chance(0.17):  # iterative reconstruction leaves more of the low frequencies, and more beside edges
        kept = chance.uniform(0.25, 0.8)
        noise = _filtered(noise, kept + (1.3 - kept) * _gaussian(chance.uniform(0.8, 2.5)))
        edges = _filtered(_filtered(anatomy.hu, 1 - _gaussian(1.5)).abs(), _gaussian(1.0)) / noise_hu
        noise = noise * (1 + chance.uniform(0, 0.7) * edges.clamp(0, 1))
    if chance(0.04):  # a reformat is interpolated along one axis
        axis = chance.integer(1, 2)
        for _ in range(chance.integer(1, 5)):
            noise = 0.55 * noise + 0.275 * (noise.roll(1, axis) + noise.roll(-1, axis))
    return noise


def _recorrupted(volume: Volume, chance: Chance) -> Stack:
    """A real scan near its own noise: y + a·n predicts y - n / a, with n a draw of that noise."""
    start = chance.integer(0, len(volume.estimate) - SLICES)
    hu = without_fills(volume.estimate[start : start + SLICES] + volume.residual[start : start + SLICES])
    short = [max(0, SIZE_PX - size) for size in hu.shape[1:]]
    hu = functional.pad(hu, (0, short[1], 0, short[0]), value=math.nan)
    field = measure_noise(hu, volume.positions_mm[:SLICES])
    alpha = chance.uniform(0.6, 1.0)
    drawn = draw_slices(drawing_maps(hu, field), hu.shape, chance.generator)
    top, left = (chance.integer((size - SIZE_PX) // 64, (size - SIZE_PX) * 3 // 64) for size in hu.shape[1:])
    part = np.s_[:, 16 * top : 16 * top + SIZE_PX, 16 * left : 16 * left + SIZE_PX]
    maps = field.maps()[..., top : top + SIZE_PX // 16, left : left + SIZE_PX // 16].clone()
    maps[:, SIGMA] *= math.hypot(1, alpha)
    filled, drawn, valid = fill_padding(hu[part])[0], drawn[part], hu[part].isfinite()
    smooth = _filtered(filled, _gaussian(3))
    # Air is clipped, so its noise is not what was drawn.
    weight = _reading_weight(smooth) * valid * (smooth > -950)
    variance = (1 + alpha**-2) / (1 + alpha**2)
    return Stack(filled + alpha * drawn * valid, filled - drawn / alpha, weight, 0 * weight, maps, variance)


def _masked(noisy: Tensor, clean: Tensor, anatomy: Anatomy, chance: Chance) -> Tensor:
    """Now and then with NaN outside the lungs, a round field of view, or any mask."""
    if chance(0.4):
        local_hu = _filtered(clean, _gaussian(5))
        lungs = (local_hu > -930) & (local_hu < -550) & (_filtered(1.0 * (clean < -975), _gaussian(5)) < 0.15)
        if lungs.float().mean() > 0.18:
            return noisy.masked_fill(~lungs, math.nan)
    if not chance(0.15):
        return noisy
    if chance(0.5):
        return noisy.masked_fill(torch.hypot(_AXIS, _AXIS[:, None]) > 1, math.nan)
    canvas = Canvas(noisy, anatomy.pixel_mm, anatomy.step_mm, anatomy.step_mm, chance.rng)
    return noisy.masked_fill(canvas.field(chance.uniform(25, 60))[0] > 0.5, math.nan)


def _reading_weight(hu: Tensor) -> Tensor:
    """Soft tissue is read in the narrowest window, so errors show most there."""
    return 0.1 + 0.3 * (hu > -950) + 0.6 * ((hu > -250) & (hu < 350))


def _gaussian(sigma_px: float) -> Tensor:
    return torch.exp(-2 * (math.pi * sigma_px * _FREQUENCY) ** 2)


def _filtered(image: Tensor, response: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(image) * response)
