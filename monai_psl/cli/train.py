"""`monai-psl train`."""

import argparse
from typing import Any

from monai_psl.cli.options import add_model_option, add_run_options, add_scan_options, keywords
from monai_psl.cli.process import start_core
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a model on noisy scans alone",
        description="Train on the noisy scans under INPUT, which need no references, and write MODEL as a "
        "MONAI Bundle. It keeps the starting weights unless the new ones are surely better. "
        "`mlflow ui`, run in the same folder, shows the curves.",
    )
    parser.add_argument(
        "source",
        metavar="INPUT",
        type=user_path,
        nargs="?",
        help="a file, or any tree of folders; else simulated scans",
    )
    parser.add_argument(
        "-o", "--output", metavar="MODEL", type=user_path, required=True, help="the model's folder"
    )
    parser.add_argument(
        "--reference",
        metavar="FULL_DOSE",
        type=user_path,
        help="the same scans at full dose, laid out alike: train and validate on the pairs",
    )
    add_model_option(parser, "the model to start from, with its recipe")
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
    # An option that is not given must leave an overlay's choice alone.
    left_to_the_config = ("mlflow", "upload_previews", "overwrite", "device", "precision", "quiet")
    parser.set_defaults(run=run, **dict.fromkeys(left_to_the_config))


def run(args: argparse.Namespace) -> int:
    start_core()
    from monai_psl.training import train

    options = keywords(args)
    train(options.pop("source", None), **options)
    return 0
