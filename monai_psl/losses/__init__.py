"""Losses. Each takes a `Denoiser`'s prediction and a label, and states what it assumes of the noise."""

from monai_psl.losses.lesion_keeping import LesionKeepingLoss
from monai_psl.losses.psl import PSLLoss
from monai_psl.losses.recorrupted import RecorruptedLoss
from monai_psl.losses.teaching import TeachingLoss

__all__ = ["LesionKeepingLoss", "PSLLoss", "RecorruptedLoss", "TeachingLoss"]
