"""The core: denoises slabs, one scan or a batch of scans in plain PyTorch. It never imports MONAI."""

from monai_psl.denoising.batch import denoise_scans
from monai_psl.denoising.cohort import Cohort
from monai_psl.denoising.levels import Level
from monai_psl.denoising.model import LoadedModel, load, load_network
from monai_psl.denoising.stream import DenoisedSlab, NoNoiseFound
from monai_psl.denoising.summary import ScanResult, ScansFailed, Summary

__all__ = [
    "Cohort",
    "DenoisedSlab",
    "Level",
    "LoadedModel",
    "NoNoiseFound",
    "ScanResult",
    "ScansFailed",
    "Summary",
    "denoise_scans",
    "load",
    "load_network",
]
