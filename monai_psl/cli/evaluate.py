"""`monai-psl evaluate`."""

import argparse
from typing import Any

from monai_psl.cli.options import add_scan_options, given
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "evaluate",
        help="report what denoising removed, and what it cost",
        description="Measure each scan under DENOISED against its source under INPUT, and write report.html "
        "and metrics.json. It needs no full-dose scan, and takes any denoiser's output.",
    )
    parser.add_argument("source", metavar="INPUT", type=user_path, help="the noisy scans: a file or a folder")
    parser.add_argument("denoised", metavar="DENOISED", type=user_path, help="the same scans, denoised")
    add_report_options(parser)
    regions = parser.add_argument_group("regions", "Found automatically unless given. All count from 1.")
    place = {
        "type": int,
        "nargs": 3,
        "action": "append",
        "metavar": ("SLICE", "ROW", "COLUMN"),
    }
    regions.add_argument("--flat", **place, help="centre of a flat region for the noise; may be repeated")
    regions.add_argument("--background", **place, help="centre of a background region for CNR; likewise")
    regions.add_argument("--region-px", type=int, metavar="N", help="their side (default 24)")
    parser.set_defaults(run=run)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", type=user_path, required=True, help="a folder")
    parser.add_argument("--reference", metavar="REF", type=user_path, help="the same scans at full dose")
    parser.add_argument(
        "--window",
        dest="window_hu",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="in HU, for PSNR and SSIM (default -160 240)",
    )
    add_scan_options(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    parser.add_argument("-q", "--quiet", action="store_true", help="show only problems and errors")


def run(args: argparse.Namespace) -> int:
    from monai_psl.evaluation.evaluate import evaluate

    evaluate(**given(args))
    return 0
