"""`monai-psl demo`."""

import argparse
from pathlib import Path
from typing import Any

from monai_psl.cli.options import add_model_option
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="simulate a low-dose scan, train briefly, denoise it and draw the result",
        description="Simulate a low-dose DICOM series, train on it briefly, denoise it, and draw "
        "before, after and difference. It needs no data and no network.",
    )
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=user_path, default=Path("demo"), help="default: demo"
    )
    add_model_option(parser, "the model")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.demo import run_demo

    run_demo(args.output, args.model)
    return 0
