"""What the bundles' configs are built from, and how the Python API opens them."""

from monai_psl.workflow.bundle import default_root, describe
from monai_psl.workflow.hooks import initialize
from monai_psl.workflow.job import TrainingJob
from monai_psl.workflow.opening import build, open_training
from monai_psl.workflow.trainee import Trainee
from monai_psl.workflow.upgrade import upgrade

__all__ = [
    "Trainee",
    "TrainingJob",
    "build",
    "default_root",
    "describe",
    "initialize",
    "open_training",
    "upgrade",
]
