"""MONAI engines: one trainer, its validation, and the evaluator and inferer over the core."""

from monai_psl.denoising import ScansFailed
from monai_psl.engines.batches import PatchBatches
from monai_psl.engines.budget import Budget
from monai_psl.engines.evaluator import ScanEvaluator
from monai_psl.engines.gain import Gain
from monai_psl.engines.inferer import ScanInferer
from monai_psl.engines.trainer import DenoiserTrainer, Diverged, TrainerEvents
from monai_psl.engines.validator import GainEvaluator

__all__ = [
    "Budget",
    "DenoiserTrainer",
    "Diverged",
    "Gain",
    "GainEvaluator",
    "PatchBatches",
    "ScanEvaluator",
    "ScanInferer",
    "ScansFailed",
    "TrainerEvents",
]
