"""Runs the bundles' configs, for `python -m monai.bundle` and for the Python API alike."""

from monai_psl.workflow.config import build, open_config
from monai_psl.workflow.hooks import initialize, run

__all__ = ["build", "initialize", "open_config", "run"]
