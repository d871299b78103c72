"""Datasets of patches, slices and pairs. A sample is a dictionary of channel-first tensors."""

from monai_psl.data.held_out import HeldOutSlices
from monai_psl.data.patches import PatchDataset
from monai_psl.data.scans import TrainingScans
from monai_psl.data.teaching import TeachingDataset, TeachingPair

__all__ = ["HeldOutSlices", "PatchDataset", "TeachingDataset", "TeachingPair", "TrainingScans"]
