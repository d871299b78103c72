"""The bilateral filter."""

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform
from monai.utils import TransformBackends, convert_data_type, convert_to_dst_type

from monai_psl.networks.hybrid import Bilateral, FilterBank
from monai_psl.transforms.dictionary import OnKeys


class BilateralSmooth(Transform):
    """Averages the neighbours q of each pixel p with weights G_σs(|p − q|) · G_σr(|I(p) − I(q)|).

    It filters each X-Y slice of ``[C, X, Y, ...]`` on a round window of radius 2σs, and returns float32
    in the input's container. Unlike MONAI's `BilateralFilter`, it needs no compiled extension.

    Args:
        sigma_px: σs.
        sigma_range: σr, in the image's own values.

    Example:
        >>> BilateralSmooth(sigma_px=5, sigma_range=40)(torch.zeros(1, 64, 64, 3)).shape
        torch.Size([1, 64, 64, 3])
    """

    backend = [TransformBackends.TORCH]
    guide = "image"

    def __init__(self, *, sigma_px: float, sigma_range: float) -> None:
        self.bank = FilterBank([Bilateral(sigma_px, sigma_range, self.guide)])

    def __call__(self, data: NdarrayOrTensor) -> NdarrayOrTensor:
        image = convert_data_type(data, torch.Tensor, dtype=torch.float32)[0]
        if image.ndim < 3:
            raise ValueError(
                f"The image must be [C, X, Y, ...], not {list(image.shape)}. Add a channel axis."
            )
        if not image.isfinite().all():
            raise ValueError("The image holds NaN or infinity, which would spread. Fill those pixels first.")
        slices = image.movedim((1, 2), (-2, -1))
        smooth = self.bank(slices.reshape(-1, 1, *slices.shape[-2:])).view(slices.shape)
        return convert_to_dst_type(smooth.movedim((-2, -1), (1, 2)), data, dtype=torch.float32)[0]


class BilateralSmoothd(OnKeys):
    """Dictionary form of `BilateralSmooth`."""

    array_form = BilateralSmooth

    def __init__(
        self, keys: KeysCollection, *, sigma_px: float, sigma_range: float, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(
            keys, self.array_form(sigma_px=sigma_px, sigma_range=sigma_range), allow_missing_keys
        )
