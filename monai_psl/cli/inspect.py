"""`monai-psl inspect`."""

import argparse
from typing import Any

from monai_psl.cli.options import add_scan_options
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="list the scans under a path, and why any file is skipped",
        description="List the scans under INPUT with their size, spacing, kernel and measured noise, and "
        "the reason for each skipped file. Writes nothing, and shows no patient name from any header.",
    )
    parser.add_argument("source", metavar="INPUT", type=user_path, help="a file, or any tree of folders")
    parser.add_argument("--json", action="store_true", help="print JSON, which lists every skipped file")
    add_scan_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.inspection import inspect

    inspection = inspect(args.source, series=args.series, scale=args.scale)
    print(inspection.as_json() if args.json else inspection.as_text())
    return 0 if inspection.scans and not inspection.failed else 1
