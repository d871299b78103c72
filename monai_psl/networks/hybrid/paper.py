"""The hybrid filter as Park, Lee and Lee (2015) print it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_psl.errors import ScanError
from monai_psl.networks.base import check_size
from monai_psl.networks.hybrid.bank import (
    Bilateral,
    BilateralSettings,
    FilterBank,
    LineSettings,
    is_recording,
)
from monai_psl.networks.hybrid.base import Float32Denoiser
from monai_psl.networks.hybrid.edge_enhancer import NeuralEdgeEnhancer
from monai_psl.networks.hybrid.neural_filter import NeuralFilter

PAPER_BILATERALS = (
    *(Bilateral(5, sigma_range) for sigma_range in (2, 20, 40, 60, 80)),
    *(Bilateral(3, sigma_range, "median") for sigma_range in (2, 5, 8, 11, 15)),
)


class PaperHybridFilter(Float32Denoiser):
    """Ten bilateral filters, the edge enhancers and the noisy pixel feed a 12-20-1 or 14-20-1 perceptron.

    It takes grey levels from 0 to 255 with the noise that it was taught, and measures nothing. The
    prediction's channels are the estimate and then each enhancer's edge magnitude, all in grey levels.

    Args:
        edge_enhancers: the paper has one, or three for three scales.
        bilaterals, lines, extra: the filters; see `FilterBank`.
        hidden: the neural filter's hidden units.
        offset, scale: the perceptrons see ``(value + offset) / scale``. The scale is the paper's G_M.
    """

    needs_noise = False

    def __init__(
        self,
        *,
        edge_enhancers: int = 1,
        bilaterals: Sequence[BilateralSettings] = PAPER_BILATERALS,
        lines: Sequence[LineSettings] = (),
        extra: Sequence[nn.Module] = (),
        hidden: int = 20,
        offset: float = -127.5,
        scale: float = 255.0,
    ) -> None:
        super().__init__()
        check_size("edge_enhancers", edge_enhancers, 8)
        self.offset, self.scale = float(offset), float(scale)
        self.bank = FilterBank(bilaterals, lines, extra)
        self.edge_enhancers = nn.ModuleList(NeuralEdgeEnhancer() for _ in range(edge_enhancers))
        self.neural_filter = NeuralFilter(len(self.bank.names) + 1 + edge_enhancers, hidden, 1, nn.Sigmoid())

    def _predict(self, image: Tensor, noise: Tensor | None) -> Tensor:
        values = (torch.cat([image, self.bank(image)], 1) + self.offset) / self.scale
        if not torch.jit.is_scripting():
            self._check_range(values[:, :1])
        edges = torch.cat([enhancer(values[:, :1]) for enhancer in self.edge_enhancers], 1)
        # Detached, so that the enhancers learn from their edge targets alone, as in the paper.
        fused = self.neural_filter(torch.cat([values, edges.detach()], 1))
        return torch.cat([fused * self.scale - self.offset, edges * self.scale], 1)

    def _check_range(self, scaled: Tensor) -> None:
        """Far outside the taught range the sigmoids saturate, and the output would be nonsense."""
        if not is_recording() and scaled.abs().max() > 2:
            low, high = (float(end) * self.scale - self.offset for end in scaled.detach().aminmax())
            raise ScanError(
                f"its values run from {low:.0f} to {high:.0f}, but this model was taught 8-bit grey levels; "
                "rescale the image to 0-255, or use a CT model for HU"
            )
