"""Denoising networks. They take and return HU, and know nothing of files."""

from monai_psl.networks.base import Denoiser
from monai_psl.networks.cpsl import CPSLNet
from monai_psl.networks.cpsl3d import CPSL3DNet
from monai_psl.networks.hybrid import FilterBank, HybridFilter, PaperHybridFilter
from monai_psl.networks.noise2void import Noise2VoidUNet
from monai_psl.networks.psl import PSLNet
from monai_psl.networks.psl_paper import PaperPSLNet

__all__ = [
    "CPSL3DNet",
    "CPSLNet",
    "Denoiser",
    "FilterBank",
    "HybridFilter",
    "Noise2VoidUNet",
    "PSLNet",
    "PaperHybridFilter",
    "PaperPSLNet",
]
