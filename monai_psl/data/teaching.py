"""The one synthetic image from which the paper's hybrid filter learns."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from monai_psl.data.patch_source import Sample
from monai_psl.data.scans import TrainingScans
from monai_psl.errors import UsageError
from monai_psl.networks.hybrid.smoothing import Blur, sobel_magnitude

_SIZE_PX, _PATCH_PX = 256, 64


class TeachingPair(Dataset):
    """A teaching image and its noisy copy. Item k is the pair after a blur of `blurs_px[k]`.

    Its "image" is noisy. The channels of its "label" are the clean image and that one's Sobel magnitude.

    Args:
        image, noise: random transforms that make the clean image, and corrupt it.
        seed: chooses the image.
    """

    def __init__(self, *, image: Any, noise: Any, blurs_px: Sequence[float] = (0,), seed: int = 0) -> None:
        sharp = image.set_random_state(2 * seed)(torch.empty(1, _SIZE_PX, _SIZE_PX))
        clean = torch.cat([Blur(blur_px)(sharp[None]) for blur_px in blurs_px])
        self.noisy = noise.set_random_state(2 * seed + 1)(clean).as_subclass(Tensor)
        self.labels = torch.cat([clean, sobel_magnitude(clean)], 1)

    def __len__(self) -> int:
        return len(self.noisy)

    def __getitem__(self, index: int) -> Sample:
        return {"image": self.noisy[index], "label": self.labels[index]}


class TeachingDataset(IterableDataset):
    """Endless patches of a `TeachingPair`. A batch has the same patch at each blur, in order.

    Args:
        scans: the run's input, which must be absent.
    """

    def __init__(self, pair: TeachingPair, *, scans: TrainingScans) -> None:
        if scans.source is not None:
            raise UsageError("The paper's hybrid filter learns from a synthetic image. Give it no scans.")
        self.pair, self.batch_size = pair, len(pair)

    def __str__(self) -> str:
        return "one synthetic teaching image"

    def __iter__(self) -> Iterator[Sample]:
        while True:
            top, left = torch.randint(_SIZE_PX - _PATCH_PX + 1, (2,)).tolist()
            for index in range(self.batch_size):
                parts = self.pair[index].items()
                yield {key: part[:, top : top + _PATCH_PX, left : left + _PATCH_PX] for key, part in parts}
