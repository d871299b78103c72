"""Training pairs whose target is an earlier state's estimate."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai_psl.denoising.device import autocast
from monai_psl.networks import Denoiser
from monai_psl.noise import MAP_CHANNELS
from monai_psl.transforms.recorrupt import Recorruptd, make_label

_KEPT_RESIDUAL = 0.15


class Refined(Recorruptd):
    """Recorrupts at first; later trains from x + n to x, where x is a frozen estimate of the scan.

    That is iterative data refinement (Zhang et al. 2022). Its input has the scan's own noise level,
    where recorruption's has more, and its target has little. It needs the batch's "progress".

    Args:
        teacher: the network whose copy gives x.
        renew_at: the shares of the training at which the copy is taken.
    """

    def __init__(self, keys: str = "image", *, teacher: Denoiser, renew_at: Sequence[float]) -> None:
        super().__init__(keys)
        self.teacher, self.renew_at = teacher, renew_at
        self._frozen, self._renewals = teacher, 0

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        (key,) = self.keys
        image, noise = data[key], data[self.noise_key]
        renewals = sum(data["progress"] >= share for share in self.renew_at)
        if renewals != self._renewals:
            self._frozen, self._renewals = copy.deepcopy(self.teacher), renewals
        # Neighbours improve the estimate, but how they are used is not learnt, so the pair is one slice.
        middle, maps = image[:, image.shape[1] // 2, None], noise[:, :MAP_CHANNELS]
        if renewals == 0:
            return super().__call__({**data, key: middle})
        with autocast(image.device):
            target = self._frozen(image, maps)[:, :1].lerp(middle, _KEPT_RESIDUAL)
        label = make_label(target, middle, maps, data.get(self.valid_key), target_variance=0.0)
        noisy = target + self.recorrupt.draw(target, noise)
        return {**data, key: noisy, self.noise_key: maps, self.label_key: label}
