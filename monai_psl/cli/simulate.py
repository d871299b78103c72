"""`monai-psl simulate`."""

import argparse
from typing import Any

from monai_psl.cli.options import add_output_options, add_scan_options, given
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "simulate",
        help="make a lower-dose copy of your scans",
        description="Add noise like each scan's own, so that it looks as it would at a lower dose. The noise "
        "that it already has is allowed for, and the copy is marked as simulated.",
    )
    parser.add_argument("source", metavar="INPUT", type=user_path, help="a file, or any tree of folders")
    add_output_options(parser)
    parser.add_argument(
        "--dose", type=float, required=True, metavar="FRACTION", help="0.25 is a quarter of it"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other noise (default 0)")
    add_scan_options(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace existing output, never an input")
    parser.add_argument("-q", "--quiet", action="store_true", help="show only warnings and errors")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.simulation import simulate

    simulate(**given(args))
    return 0
