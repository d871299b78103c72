"""`monai-psl train`."""

import argparse
from pathlib import Path
from typing import Any

from monai_psl.cli.options import add_model_option, add_run_options, add_scan_options, keywords


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a model on noisy scans alone",
        description="Train on the noisy scans under INPUT, with no references, and write MODEL as a MONAI "
        "Bundle. `mlflow ui`, run in the same folder, shows the curves.",
    )
    parser.add_argument(
        "source",
        metavar="INPUT",
        type=Path,
        nargs="?",
        help="a file, or any tree of folders; else simulated scans",
    )
    parser.add_argument(
        "-o", "--output", metavar="MODEL", type=Path, required=True, help="the model's folder"
    )
    add_model_option(parser, "the model to start from")
    parser.add_argument(
        "--minutes", type=float, metavar="M", help="the budget in time (default: the model's)"
    )
    parser.add_argument(
        "--iterations", type=int, metavar="N", help="the budget in steps, which repeats exactly"
    )
    parser.add_argument("--from-scratch", action="store_true", help="start from random weights")
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint in MODEL")
    parser.add_argument("--learning-rate", type=float, metavar="RATE", help="default: the model's")
    parser.add_argument("--seed", type=int, metavar="N", help="default 0")
    parser.add_argument(
        "--overlay",
        dest="overlays",
        action="append",
        metavar="NAME|FILE",
        help="merge in a config, such as psl_paper; may be repeated",
    )
    parser.add_argument("--no-mlflow", dest="mlflow", action="store_false", help="do not log to MLflow")
    parser.add_argument(
        "--upload-previews", action="store_true", help="send image patches to a remote MLflow server too"
    )
    add_scan_options(parser)
    add_run_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.api import train

    options = keywords(args)
    train(options.pop("source", None), **options)
    return 0
