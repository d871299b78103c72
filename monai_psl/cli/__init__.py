"""The `monai-psl` program. A command imports PyTorch and MONAI only when it runs."""

import argparse
import importlib
import os
from collections.abc import Sequence

from monai_psl import __version__
from monai_psl.exits import exit_on_error

COMMANDS = (
    "demo",
    "inspect",
    "denoise",
    "serve",
    "train",
    "evaluate",
    "compare",
    "simulate",
    "bundle",
    "upgrade",
    "export",
    "package",
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="monai-psl",
        description="Denoise low-dose CT, and train on noisy scans alone. For research use only.",
        epilog="Exit status: 0 if all was done; 1 if one failed or none was found; 2 for a wrong call.",
    )
    parser.add_argument("--version", action="version", version=f"monai-psl {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        importlib.import_module(f"monai_psl.cli.{command}").add_parser(subparsers)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # `import monai` imports MLflow
    with exit_on_error():
        args = parser.parse_args(argv)
        return args.run(args)
