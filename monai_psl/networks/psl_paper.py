"""The network of the PSL paper, as printed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.networks.base import Denoiser, check_size
from monai_psl.networks.phases import merge_phases, split_phases
from monai_psl.networks.posterior import posterior
from monai_psl.networks.winograd import winograd_conv

_LAYERS = 4


class PaperPSLNet(Denoiser):
    """Figure 1 of Bai et al., *Probabilistic self-learning framework for low-dose CT denoising*.

    Each phase has an extractor of its own. For each phase, a fusion branch takes the features of the other
    three, and a Softplus head gives the mean, the prior variance and the noise variance.
    The prediction's channels are those of `PSLNet`.

    Args:
        width: the extractor's channels for each phase. A fusion branch has three times as many.
        offset, scale: the network works on ``(hu + offset) / scale``.
    """

    has_variance = True

    def __init__(self, *, width: int = 64, offset: float = 1000.0, scale: float = 2000.0) -> None:
        super().__init__()
        check_size("width", width, 256)
        self.offset, self.scale = float(offset), float(scale)
        # Four separate extractors are the paper's one convolution in four groups.
        self.extractors = nn.ModuleList(_Stack(1, width) for _ in range(4))
        self.fusions = nn.ModuleList(_Fusion(3 * width) for _ in range(4))

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._predict(image)
        # The head gives absolute HU, which 16 bits would round by several.
        with torch.autocast(image.device.type, enabled=False):
            return self._predict(image)

    def _predict(self, image: Tensor) -> Tensor:
        phases = split_phases((image + self.offset) / self.scale)
        features = [extractor(phases[:, k : k + 1]) for k, extractor in enumerate(self.extractors)]
        heads = [fuse(torch.cat(features[:k] + features[k + 1 :], 1)) for k, fuse in enumerate(self.fusions)]
        merged = merge_phases(torch.stack(heads, 2).flatten(1, 2), image.shape[2], image.shape[3])
        mean, variances = merged[:, :1] * self.scale - self.offset, merged[:, 1:] * self.scale**2
        prior, noise = variances[:, :1], variances[:, 1:]
        return torch.cat([posterior(image, mean, prior, noise), mean, prior + noise], 1)


class _Stack(nn.Module):
    """Four times: a 3 x 3 convolution, instance normalization and ReLU."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width if layer else inputs, width, 3, padding=1) for layer in range(_LAYERS)
        )

    def forward(self, features: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and _only_inferring_on_cpu(features):
            images = [self._infer(image) for image in features.permute(0, 2, 3, 1)]
            return (images[0][None] if len(images) == 1 else torch.stack(images)).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            features = functional.relu(functional.instance_norm(convolution(features)))
        return features

    @torch.jit.unused
    def _infer(self, image: Tensor) -> Tensor:
        # The normalization would undo a bias.
        for weight in (parameter for parameter in self.parameters() if parameter.ndim == 4):
            # An extractor's first layer widens, and a fusion branch is given a copy, so no input is lost.
            image = winograd_conv(image, weight, in_place=1 < image.shape[2] == len(weight))
            _normalize_and_rectify(image.view(-1, image.shape[2]))
        return image


def _normalize_and_rectify(pixels: Tensor) -> None:
    """Instance normalization and ReLU of ``[pixels, channels]``, in place, in runs that stay in the cache."""
    runs, guess = pixels.split(2048), pixels[::61].mean(0)
    total, squares = torch.zeros_like(guess), torch.zeros_like(guess)
    for run in runs:
        centred = run - guess
        total += centred.sum(0)
        squares += centred.square_().sum(0)
    offset = total / len(pixels)
    scale = (squares / len(pixels) - offset**2 + 1e-5).rsqrt()
    shift = -(guess + offset) * scale
    for run in runs:
        torch.addcmul(shift, run, scale, out=run).relu_()


class _Fusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stack, self.head = _Stack(width, width), nn.Conv2d(width, 3, 1)

    def forward(self, features: Tensor) -> Tensor:
        return functional.softplus(self.head(self.stack(features)))


def _only_inferring_on_cpu(features: Tensor) -> bool:
    recording = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    return features.is_cpu and not recording
