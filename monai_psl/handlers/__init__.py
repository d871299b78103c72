"""Handlers for a `DenoiserTrainer`. MONAI's own work beside them."""

from monai_psl.handlers.averaging import AveragedWeights
from monai_psl.handlers.checkpoints import Checkpoints
from monai_psl.handlers.mlflow_run import MLflowRun
from monai_psl.handlers.model_writer import ModelWriter
from monai_psl.handlers.progress import Progress
from monai_psl.handlers.schedules import ScheduleHandler, StepDecay, WarmupCosine

__all__ = [
    "AveragedWeights",
    "Checkpoints",
    "MLflowRun",
    "ModelWriter",
    "Progress",
    "ScheduleHandler",
    "StepDecay",
    "WarmupCosine",
]
