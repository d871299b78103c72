"""`monai-psl compare`."""

import argparse
from typing import Any

from monai_psl.catalog import BUNDLES
from monai_psl.cli.evaluate import add_report_options
from monai_psl.cli.options import given
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "compare",
        help="set models, baselines or levels side by side on your scan",
        description="Run our models, total variation, non-local means, the guided filter and Noise2Void on "
        "the middle slices of one scan, or one model at several levels. Writes a table, a figure and one "
        "MLflow run for each row.",
    )
    parser.add_argument(
        "source", metavar="INPUT", type=user_path, help="a file or folder that holds one scan"
    )
    add_report_options(parser)
    parser.add_argument(
        "--methods",
        "--model",
        nargs="+",
        action="extend",
        metavar="NAME|MODEL",
        help=f"{', '.join(BUNDLES)}, tv, nlm, guided, n2v (default: all), or folders of trained models",
    )
    levels = parser.add_argument_group(
        "levels", "Each model runs at every one. Without --methods, that is cpsl alone."
    )
    several = {"type": float, "nargs": "+", "action": "extend"}
    levels.add_argument("--dose-gain", **several, metavar="G", help="dose gains, as for denoise")
    levels.add_argument("--noise", dest="noise_hu", **several, metavar="HU", help="noise levels")
    levels.add_argument("--strength", **several, metavar="S", help="strengths")
    parser.add_argument("--slices", type=int, metavar="N", help="how many slices to compare on (default 16)")
    parser.add_argument("--minutes", type=float, metavar="M", help="Noise2Void's training time (default 1)")
    parser.add_argument("--device", help="for the networks: cpu, cuda, ... (default: a GPU if there is one)")
    parser.add_argument("--no-mlflow", dest="mlflow", action="store_false", help="log nothing to MLflow")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.evaluation.compare import compare, format_table

    print(format_table(compare(**given(args))))
    return 0
