"""Training pairs whose target is an earlier state's estimate."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from monai_psl.denoising.device import autocast
from monai_psl.networks import Denoiser
from monai_psl.noise import MAP_CHANNELS
from monai_psl.transforms.findings import draw_findings, weighted_label
from monai_psl.transforms.recorrupt import Recorruptd, clipped_below_hu, make_label, stand_ins

_KEPT_RESIDUAL = 0.15


class Refined(Recorruptd):
    """Recorrupts a batch at first; later trains from x + n to x, where x is a frozen estimate of the scan.

    That is iterative data refinement (Zhang et al. 2022). Its input has the scan's own noise level,
    where recorruption's has more, and its target has little. It needs the batch's "progress".

    Args:
        teacher: the network whose copy gives x.
        renew_at: the shares of the training at which the copy is taken.
        repeats: each patch is used this often, with other noise, which spreads the cost of x.
        findings: add faint lesions and specks, and give `LesionKeepingLoss`'s label.
        precision: of the teacher.
    """

    def __init__(
        self,
        keys: str = "image",
        *,
        teacher: Denoiser,
        renew_at: Sequence[float],
        repeats: int = 1,
        findings: bool = False,
        precision: str = "auto",
    ) -> None:
        super().__init__(keys)
        self.teacher, self.renew_at, self.precision = teacher, renew_at, precision
        self.repeats, self.findings = repeats, findings
        self._frozen, self._renewals = teacher, 0

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        (key,) = self.keys
        image, noise = data[key], data[self.noise_key]
        valid = data[self.valid_key] if self.valid_key in data else torch.ones_like(image[:, :1])
        renewals = sum(data["progress"] >= share for share in self.renew_at)
        if renewals != self._renewals:
            self._frozen, self._renewals = copy.deepcopy(self.teacher).eval(), renewals
        if stand_ins(image).all():
            image = image[:, :1]
        lowest_hu = clipped_below_hu(image).repeat(self.repeats, 1, 1, 1)
        if renewals:
            image = self._estimate(image, noise[:, :MAP_CHANNELS]).lerp(image, _KEPT_RESIDUAL)
        if self.findings:
            contrast_hu, places = draw_findings(image, noise, int(self.recorrupt.R.randint(2**31)))
            image, places = image + contrast_hu.sum(0), places.repeat(1, self.repeats, 1, 1, 1)
        image, noise, valid = (part.repeat(self.repeats, 1, 1, 1) for part in (image, noise, valid))
        if renewals:
            target, maps = image[:, image.shape[1] // 2, None], noise[:, :MAP_CHANNELS]
            label = make_label(target, target, maps, valid, target_variance=0.0)
            noisy = (image + self.recorrupt.draw(image, noise)).maximum(lowest_hu)
        else:
            noisy, maps, label = self.recorrupt(image, noise, valid)
        label = weighted_label(label, places) if self.findings else label
        return {**data, key: noisy, self.noise_key: maps, self.label_key: label}

    def _estimate(self, image: Tensor, maps: Tensor) -> Tensor:
        """Of every slice of the stacks, each from those of its own neighbours that the stack has."""
        middle, slices = image.shape[1] // 2, torch.arange(image.shape[1], device=image.device)
        present = ~stand_ins(image) | (slices == middle)
        stack, own = present.nonzero(as_tuple=True)
        wanted = own[:, None] + slices - middle
        within = wanted.clamp(0, len(slices) - 1)
        neighbours = torch.where((wanted == within) & present[stack[:, None], within], within, own[:, None])
        estimates = torch.empty_like(image)
        with autocast(image.device, self.precision):
            estimates[stack, own] = self._frozen(image[stack[:, None], neighbours], maps[stack])[:, 0]
        return torch.where(present[..., None, None], estimates, estimates[:, middle, None])
