"""The hybrid filter (Park, Lee and Lee 2015): a bank of classical filters, fused by a small perceptron."""

from monai_psl.networks.hybrid.bank import Bilateral, FilterBank
from monai_psl.networks.hybrid.ct import HybridFilter
from monai_psl.networks.hybrid.edge_enhancer import NeuralEdgeEnhancer
from monai_psl.networks.hybrid.lines import Lines
from monai_psl.networks.hybrid.neural_filter import NeuralFilter
from monai_psl.networks.hybrid.paper import PaperHybridFilter

__all__ = [
    "Bilateral",
    "FilterBank",
    "HybridFilter",
    "Lines",
    "NeuralEdgeEnhancer",
    "NeuralFilter",
    "PaperHybridFilter",
]
