"""What a bundle's `initialize` and `run` call under `python -m monai.bundle`."""

import inspect
import sys

import torch.distributed as dist
from monai.bundle import ConfigWorkflow

from monai_psl.errors import UsageError
from monai_psl.exits import exit_on_error
from monai_psl.workflow.config import build, settle


def initialize() -> None:
    """Check the overrides, and fill in the config's `bundle_root` and `job`."""
    workflow = _calling_workflow()
    config = workflow.parser.get()
    with exit_on_error():
        if "tracking_uri" in config:
            raise UsageError("Leave out --tracking: training logs to MLflow itself, at MLFLOW_TRACKING_URI.")
        if dist.is_torchelastic_launched() and config.get("distributed") is None:
            if "train" in config:
                raise UsageError("To train under torchrun, add the overlay multi_process.yaml.")
            config["distributed"] = True
        steps = (workflow.init_id, workflow.run_id, workflow.final_id)
        settle(workflow.parser, workflow.config_root_path, also_known=steps)


def run(engine_id: str, then: str | None = None) -> None:
    """Run the config's engine, and evaluate `then`. A user's error ends the program with one message."""
    parser = _calling_workflow().parser
    with exit_on_error():
        build(parser, engine_id).run()
        if then is not None:
            build(parser, then)


def _calling_workflow() -> ConfigWorkflow:
    """A config cannot see its own keys or folder, so its workflow is taken from the call stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), ConfigWorkflow):
            return owner
        frame = frame.f_back
    sys.exit("This config runs through `python -m monai.bundle run`, or MONAI's ConfigWorkflow.")
