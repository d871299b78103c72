"""`monai-psl compare`."""

import argparse
from pathlib import Path
from typing import Any

from monai_psl.catalog import BUNDLES
from monai_psl.cli.evaluate import add_report_options, report_keywords


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "compare",
        help="set our models beside the usual baselines on your scan",
        description="Run our models, total variation, non-local means, the guided filter and Noise2Void on "
        "the middle slices of one scan. Writes a table, a figure and one MLflow run for each method.",
    )
    parser.add_argument("source", metavar="INPUT", type=Path, help="a file or folder that holds one scan")
    add_report_options(parser)
    parser.add_argument(
        "--methods",
        nargs="+",
        metavar="NAME|MODEL",
        help=f"{', '.join(BUNDLES)}, tv, nlm, guided, n2v (default: all), or folders of trained models",
    )
    parser.add_argument("--slices", type=int, metavar="N", help="how many slices to compare on (default 16)")
    parser.add_argument("--minutes", type=float, metavar="M", help="Noise2Void's training time (default 1)")
    parser.add_argument("--device", help="for the networks: cpu, cuda, ... (default: a GPU if there is one)")
    parser.add_argument("--no-mlflow", dest="mlflow", action="store_false", help="log nothing to MLflow")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.evaluation.assessment import Settings
    from monai_psl.evaluation.compare import compare, format_table

    options = {name: getattr(args, name) for name in ("methods", "slices", "minutes", "device", "mlflow")}
    options = {name: value for name, value in options.items() if value is not None} | report_keywords(args)
    print(format_table(compare(args.source, args.output, settings=Settings(tuple(args.window)), **options)))
    return 0
