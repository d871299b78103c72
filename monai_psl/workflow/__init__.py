"""Runs the bundles' configs, for `python -m monai.bundle` and for the Python API alike."""

from monai_psl.workflow.config import build, open_config
from monai_psl.workflow.hooks import initialize, run
from monai_psl.workflow.loaded import LoadedModel, load

__all__ = ["LoadedModel", "build", "initialize", "load", "open_config", "run"]
