"""The network of the PSL paper, as printed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks.base import check_size
from monai_psl.networks.phases import merge_phases
from monai_psl.networks.posterior import posterior
from monai_psl.networks.psl import PhaseDenoiser

_LAYERS = 4


class PaperPSLNet(PhaseDenoiser):
    """Figure 1 of Bai et al., *Probabilistic self-learning framework for low-dose CT denoising*.

    Each phase has an extractor of its own. For each phase, a fusion branch takes the features of the other
    three, and a Softplus head gives the mean, the prior variance and the noise variance.

    Args:
        width: the extractor's channels for each phase. A fusion branch has three times as many.
        offset, scale: the network works on ``(hu + offset) / scale``.
    """

    def __init__(self, *, width: int = 64, offset: float = 1000.0, scale: float = 2000.0) -> None:
        super().__init__(offset, scale)
        check_size("width", width, 256)
        # Four separate extractors are the paper's one convolution in four groups.
        self.extractors = nn.ModuleList(_Stack(1, width) for _ in range(4))
        self.fusions = nn.ModuleList(_Fusion(3 * width) for _ in range(4))

    def _predict(self, phases: Tensor, hu: Tensor, noise: Tensor | None) -> Tensor:
        if torch.jit.is_scripting():
            return self._in_float32(phases, hu)
        # The head gives absolute HU, which 16 bits would round by several.
        with torch.autocast(hu.device.type, enabled=False):
            return self._in_float32(phases, hu)

    def _in_float32(self, phases: Tensor, hu: Tensor) -> Tensor:
        features = [extractor(phases[:, k : k + 1]) for k, extractor in enumerate(self.extractors)]
        heads = [fuse(torch.cat(features[:k] + features[k + 1 :], 1)) for k, fuse in enumerate(self.fusions)]
        merged = merge_phases(torch.stack(heads, 2).flatten(1, 2), hu.shape[2], hu.shape[3])
        mean, variances = merged[:, :1] * self.scale - self.offset, merged[:, 1:] * self.scale**2
        prior, noise = variances[:, :1], variances[:, 1:]
        return torch.cat([posterior(hu, mean, prior, noise), mean, prior + noise], 1)


class _Stack(nn.Module):
    """Four times: a 3 x 3 convolution, instance normalization and ReLU."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width if layer else inputs, width, 3, padding=1) for layer in range(_LAYERS)
        )

    def forward(self, features: Tensor) -> Tensor:
        for convolution in self.convolutions:
            features = functional.relu(functional.instance_norm(convolution(features)), inplace=True)
        return features


class _Fusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stack, self.head = _Stack(width, width), nn.Conv2d(width, 3, 1)

    def forward(self, features: Tensor) -> Tensor:
        return functional.softplus(self.head(self.stack(features)))
