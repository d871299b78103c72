"""MONAI transforms, each in array and dictionary form."""

from monai_psl.transforms.bilateral import BilateralSmooth, BilateralSmoothd
from monai_psl.transforms.denoise import Denoise, Denoised
from monai_psl.transforms.four_phase import FourPhase, FourPhased
from monai_psl.transforms.measure_noise import MeasureNoise, MeasureNoised
from monai_psl.transforms.median_bilateral import MedianBilateralSmooth, MedianBilateralSmoothd
from monai_psl.transforms.normalize_hu import NormalizeHU, NormalizeHUd
from monai_psl.transforms.pad_crop import RandPadCrop, RandPadCropd
from monai_psl.transforms.quantum_noise import RandQuantumNoise, RandQuantumNoised
from monai_psl.transforms.recorrupt import Recorrupt, Recorruptd
from monai_psl.transforms.reference import ReferenceLabeld
from monai_psl.transforms.refine import Refined
from monai_psl.transforms.scan_noise import RandScanNoise, RandScanNoised
from monai_psl.transforms.teaching_image import RandTeachingImage, RandTeachingImaged

__all__ = [
    "BilateralSmooth",
    "BilateralSmoothd",
    "Denoise",
    "Denoised",
    "FourPhase",
    "FourPhased",
    "MeasureNoise",
    "MeasureNoised",
    "MedianBilateralSmooth",
    "MedianBilateralSmoothd",
    "NormalizeHU",
    "NormalizeHUd",
    "RandPadCrop",
    "RandPadCropd",
    "RandQuantumNoise",
    "RandQuantumNoised",
    "RandScanNoise",
    "RandScanNoised",
    "RandTeachingImage",
    "RandTeachingImaged",
    "Recorrupt",
    "Recorruptd",
    "ReferenceLabeld",
    "Refined",
]
