"""The one contract that lets every method share a trainer and an inferer."""

import torch
from torch import Tensor, nn

from monai_psl.noise import measure_noise


class Denoiser(nn.Module):
    """Base class of every denoising network.

    ``forward(image, noise=None)`` takes

    - ``image``: ``[B, 1 or 2 * context + 1, H, W]``, float32 HU (or grey levels) of any size, without NaN.
      The slice to denoise is the middle channel, and stands in for any neighbour that is missing.
    - ``noise``: ``[B, C, h, w]``, as from ``NoiseField.maps()``. Without it the network measures the noise.

    It returns float32 ``[B, K, H, W]``. Channel 0 is the estimate of the middle slice. Channel 1 is that
    estimate's error variance, if ``has_variance``. Further channels are for the method's loss.

    The caller may enable autocast, so a network keeps its arithmetic on HU in float32.
    """

    #: Neighbouring slices that the network takes on each side.
    context: int = 0
    #: Whether channel 1 of the prediction is an error variance.
    has_variance: bool = False
    #: Whether channel 2 is an estimate that keeps faint lesions, from which dose and noise levels start.
    keeps_lesions: bool = False
    #: Whether the network uses ``noise``. If not, the inferer does not measure it, and denoises any image.
    needs_noise: bool = True

    @torch.jit.unused
    def noise_maps(self, image: Tensor) -> Tensor:
        """Of each image's middle slice. Each is measured alone, because a batch need not share a kernel."""
        middle = image.shape[1] // 2
        return torch.cat([measure_noise(one[middle : middle + 1]).maps() for one in image])


def check_size(name: str, value: object, largest: int) -> None:
    """Refuse a size that is no whole number from 1 to `largest`, before anything is allocated."""
    if type(value) is not int or not 1 <= value <= largest:
        raise ValueError(f"{name} must be a whole number from 1 to {largest}, not {value!r}")
