"""`monai-psl denoise`."""

import argparse
from typing import Any

from monai_psl.cli.options import (
    add_level_options,
    add_model_option,
    add_output_options,
    add_run_options,
    add_scan_options,
    keywords,
)
from monai_psl.cli.process import start_core
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "denoise",
        help="denoise every CT scan under a path",
        description="Denoise every CT scan under each INPUT. Each output file has its source's format, and "
        "its path relative to INPUT. A rerun does only what is left.",
    )
    parser.add_argument(
        "source",
        metavar="INPUT",
        type=user_path,
        nargs="*",
        help="a file, a zip or tar archive, or any tree of folders",
    )
    parser.add_argument(
        "--list",
        metavar="FILE",
        type=user_path,
        help="more inputs: one path a line, a table with an `image` column, or a Decathlon JSON",
    )
    add_output_options(parser)
    add_model_option(parser, "the model")
    add_level_options(parser)
    parser.add_argument("--uncertainty", action="store_true", help="also write each pixel's expected error")
    parser.add_argument(
        "--shard", metavar="I/N", help="do only part I of N, counted from 0, as in a job array"
    )
    parser.add_argument("--table", metavar="FILE.csv", type=user_path, help="write a row for each scan")
    add_scan_options(parser)
    add_run_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    start_core()
    from monai_psl.api import denoise

    denoise(**keywords(args))
    return 0
