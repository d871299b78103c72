"""From a loader's batch to what the network and the loss take."""

from collections.abc import Callable
from typing import Any

import torch

from monai_psl.networks.psl import PhaseDenoiser
from monai_psl.transforms.encoding import InputEncoding

Batch = dict[str, Any]
BatchTransform = Callable[[Batch], Batch]


def to_device(batch: Batch, device: torch.device) -> Batch:
    return {
        key: value.to(device) if isinstance(value, torch.Tensor) else value for key, value in batch.items()
    }


class PatchBatches:
    """Labels batches of `PatchDataset`'s samples.

    The batch transform is given "image" and "reference" in HU, and may set "label". If it does not, the label
    is the middle slice and its validity. A network that works on normalized phases gets them as the
    preprocessing made them. Any other gets HU, as it will at inference, and normalizes them itself.
    """

    def __init__(self, preprocessing: Callable[[Any], Any] | None, network: torch.nn.Module) -> None:
        self.image, self.label = (InputEncoding.of(preprocessing, key) for key in ("image", "label"))
        self.native = isinstance(network, PhaseDenoiser) and self.image == InputEncoding(
            network.offset, network.scale, four_phase=True
        )

    def __call__(self, batch: Batch, transform: BatchTransform | None) -> Batch:
        rows, columns = batch["valid"].shape[2:]
        encoded, patches = batch["image"], dict(batch)
        patches["image"] = hu = self.image.decode(encoded)[..., :rows, :columns]
        patches["reference"] = self.label.decode(patches.pop("label"))[..., :rows, :columns]
        if transform is not None:
            patches = transform(patches)
        if "label" not in patches:
            middle = patches["image"].shape[1] // 2
            patches["label"] = torch.cat([patches["image"][:, middle, None], patches["valid"]], 1)
        if self.native and patches["image"] is hu and rows % 2 == columns % 2 == 0:
            patches["image"] = encoded
        return patches
