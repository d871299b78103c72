"""Datasets, losses, and the one trainer, inferer and evaluator that every method shares."""

from monai_psl.denoising import ScansFailed
from monai_psl.denoising.device import autocast, choose_device
from monai_psl.engines.averaging import AveragedWeights
from monai_psl.engines.checkpoint import Checkpoint
from monai_psl.engines.evaluator import ScanEvaluator
from monai_psl.engines.inferer import ScanInferer
from monai_psl.engines.job import InferenceJob, TrainingJob
from monai_psl.engines.lesion_twins import LesionKeepingLoss, add_lesion_twins
from monai_psl.engines.mirroring import mirror_at_random
from monai_psl.engines.muon import Muon
from monai_psl.engines.patches import PatchDataset, TrainingData
from monai_psl.engines.psl_loss import PSLLoss
from monai_psl.engines.recorrupted_loss import RecorruptedLoss
from monai_psl.engines.scans import ScanDataset
from monai_psl.engines.schedules import StepDecay, WarmupCosine
from monai_psl.engines.teaching import TeachingDataset, TeachingLoss
from monai_psl.engines.trainer import DenoiserTrainer

__all__ = [
    "AveragedWeights",
    "Checkpoint",
    "DenoiserTrainer",
    "InferenceJob",
    "LesionKeepingLoss",
    "Muon",
    "PSLLoss",
    "PatchDataset",
    "RecorruptedLoss",
    "ScanDataset",
    "ScanEvaluator",
    "ScanInferer",
    "ScansFailed",
    "StepDecay",
    "TeachingDataset",
    "TeachingLoss",
    "TrainingData",
    "TrainingJob",
    "WarmupCosine",
    "add_lesion_twins",
    "autocast",
    "choose_device",
    "mirror_at_random",
]
