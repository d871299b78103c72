"""Training pairs from a scan and its full-dose reference."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.transforms import Transform

from monai_psl.noise import MAP_CHANNELS
from monai_psl.transforms.findings import draw_findings, weighted_label
from monai_psl.transforms.recorrupt import make_label


class ReferenceLabeld(Transform):
    """Turns a batch's "reference" into the label that `RecorruptedLoss` takes.

    Args:
        findings: add faint lesions and specks to both, and give `LesionKeepingLoss`'s label.
    """

    def __init__(self, *, findings: bool = False) -> None:
        self.findings = findings

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image, target, maps = data["image"], data["reference"], data["noise"][:, :MAP_CHANNELS]
        label = make_label(target, target, maps, data["valid"], target_variance=0.0)
        if self.findings:
            contrast_hu, places = draw_findings(image, maps, int(torch.randint(2**31, ())))
            image, label = image + contrast_hu.sum(0), weighted_label(label, places)
            label[:, 0] += contrast_hu.sum(0)[:, image.shape[1] // 2]
        return {**data, "image": image, "noise": maps, "label": label}
