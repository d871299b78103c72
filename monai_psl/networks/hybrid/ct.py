"""The hybrid filter for CT: every setting is in units of the measured noise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_psl.networks.hybrid.bank import (
    Bilateral,
    BilateralSettings,
    FilterBank,
    LineSettings,
    is_recording,
)
from monai_psl.networks.hybrid.base import Float32Denoiser
from monai_psl.networks.hybrid.lines import Lines
from monai_psl.networks.hybrid.neural_filter import NeuralFilter
from monai_psl.networks.hybrid.smoothing import Blur, extend
from monai_psl.networks.layout import scaled
from monai_psl.noise import CELL_PX
from monai_psl.noise.blur import enlarged
from monai_psl.noise.field import DIRECTION, SIGMA, SPECTRUM
from monai_psl.noise.spectrum import band_autocorrelations

# Stored models may rely on these defaults. The shipped model's smaller bank is in its metadata.json.
CT_BILATERALS = (
    Bilateral(1.5, 1.2, "blur"),
    Bilateral(1, 0.6, "blur"),
    Bilateral(2.5, 0.7, "blur"),
    Bilateral(3, 1.5, "blur"),
    Bilateral(1, 5),
    Bilateral(2, 3),
    Bilateral(1.5, 1, "median"),
    Bilateral(2, 0.3, "wide_blur"),
)
CT_LINES = (Lines(1.5, 0.5, 4), Lines(2.5, 0.65, 6), Lines(1.6, 1.6, 1))
_BAND_PIXELS = 16384
_CLUES = 9  # edge strength and direction (3), brightness (1), streak direction (2), noise correlation (3)


class HybridFilter(Float32Denoiser):
    """Each output pixel is a weighted sum of the noisy pixel and its filtered values; the weights sum to one.

    The neural filter chooses them from how far each value lies from the first filter's, the local edge
    strength and direction, the brightness, and the measured noise's direction and correlation.
    `explain` shows the values and weights.

    Args:
        bilaterals, lines, extra: the filters; see `FilterBank`. Each σr is a multiple of the local noise.
        hidden: the neural filter's hidden units.
    """

    lags: Tensor

    def __init__(
        self,
        *,
        bilaterals: Sequence[BilateralSettings] = CT_BILATERALS,
        lines: Sequence[LineSettings] = CT_LINES,
        extra: Sequence[nn.Module] = (),
        hidden: int = 40,
    ) -> None:
        super().__init__()
        self.bank = FilterBank(bilaterals, lines, extra)
        self.names = [*self.bank.names, "noisy pixel"]
        self.fine, self.window = Blur(0.8), Blur(1.3)
        filters = len(self.bank.names)
        self.neural_filter = NeuralFilter(filters + _CLUES, hidden, filters, nn.ReLU(inplace=True))
        # Untrained, it gives the first filter's output.
        nn.init.zeros_(self.neural_filter.output.weight)
        nn.init.zeros_(self.neural_filter.output.bias)
        self.register_buffer("lags", band_autocorrelations()[:, 0, 1:4].clone(), persistent=False)
        # TorchScript cannot read globals.
        self.cell_px, self.bands = CELL_PX, (SPECTRUM.start, SPECTRUM.stop)
        self.local_maps = (SIGMA.start, DIRECTION.stop)

    def explain(self, image: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Values in HU and their weights, each [B,len(names),H,W]; the prediction is their summed product."""
        planes = self._observe(image, noise)
        first, steps, weights = self._weigh(planes)
        values = image + planes[1] * torch.cat([first, first + steps], 1)
        return values, torch.cat([1 - weights.sum(1, keepdim=True), weights], 1)

    def _predict(self, image: Tensor, noise: Tensor | None) -> Tensor:
        planes = self._observe(image, noise)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a block only on this test alone)
            if image.is_cpu and not is_recording():
                return self._fuse_in_bands(planes)
        return self._fuse(planes)

    def _observe(self, image: Tensor, noise: Tensor | None) -> list[Tensor]:
        """All that needs a pixel's neighbours, in the order in which `_weigh` takes it."""
        maps = self.noise_maps(image) if noise is None else noise
        rows, columns = image.size(2), image.size(3)
        local = maps[:, self.local_maps[0] : self.local_maps[1]].contiguous()
        local = enlarged(local, self.cell_px)[..., :rows, :columns]
        sigma_hu, streaks = local[:, :1], local[:, 1:]
        unit = sigma_hu.clamp(min=0.01)
        correlations = maps[:, self.bands[0] : self.bands[1], 0, 0] @ self.lags
        correlations = (3 * correlations)[:, :, None, None].expand(-1, -1, rows, columns)
        smooth = self.fine(image)
        seen = [image, sigma_hu, smooth, streaks, correlations]
        return seen + self._structure(smooth, unit) + self.bank.in_groups(image, unit)

    def _structure(self, smooth: Tensor, unit: Tensor) -> list[Tensor]:
        """The structure tensor over the noise: its energy, and that times cos 2θ and sin 2θ."""
        padded = extend(smooth, 1)
        x = (padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2]) / unit
        y = (padded[:, :, 2:, 1:-1] - padded[:, :, :-2, 1:-1]) / unit
        xx, yy = x * x, y * y
        return [self.window(each) for each in [xx + yy, xx - yy, 2 * x * y]]

    def _weigh(self, planes: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The first filter's move and each other value's step from it, in noise units; then the weights."""
        image, sigma_hu, smooth, streaks, correlations, energy, cosine, sine = planes[:8]
        # No filter may move a pixel further than noise could have: this spares edges that a linear filter
        # would blur, and leaves an image without noise unchanged.
        moves = torch.cat(planes[8:] + [image], 1).sub_(image)
        moves = moves.div_(sigma_hu.clamp(min=0.01)).clamp_(-6.0, 6.0)
        first = moves[:, :1]
        steps = moves[:, 1:] - first
        energy = energy + 0.01
        edge = [0.5 * energy.clamp(max=400.0).log(), 2 * cosine / energy, 2 * sine / energy]
        clues = edge + [torch.tanh(smooth / 500), 2 * streaks, correlations]
        return first, steps, self.neural_filter(torch.cat([steps.abs().mul_(3).add_(1).log_()] + clues, 1))

    def _fuse(self, planes: list[Tensor]) -> Tensor:
        first, steps, weights = self._weigh(planes)
        return planes[0] + planes[1] * (first + scaled(weights, steps).sum(1, keepdim=True))

    def _fuse_in_bands(self, planes: list[Tensor]) -> Tensor:
        """The same a few rows at a time, which stay in a CPU's cache."""
        rows = max(1, _BAND_PIXELS // (planes[0].size(0) * planes[0].size(3)))
        bands = zip(*(each.split(rows, 2) for each in planes), strict=True)
        return torch.cat([self._fuse(list(band)) for band in bands], 2)
