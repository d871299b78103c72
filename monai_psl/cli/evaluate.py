"""`monai-psl evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from monai_psl.cli.options import add_scan_options
from monai_psl.errors import UsageError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "evaluate",
        help="report what denoising removed, and what it cost",
        description="Measure each scan under DENOISED against its source under INPUT, and write report.html "
        "and metrics.json. It needs no full-dose scan, and takes any denoiser's output.",
    )
    parser.add_argument("source", metavar="INPUT", type=Path, help="the noisy scans: a file or a folder")
    parser.add_argument("denoised", metavar="DENOISED", type=Path, help="the same scans, denoised")
    add_report_options(parser)
    regions = parser.add_argument_group("regions", "Found automatically unless given. All count from 1.")
    place = {
        "type": int,
        "nargs": 3,
        "action": "append",
        "metavar": ("SLICE", "ROW", "COLUMN"),
        "default": [],
    }
    regions.add_argument("--flat", **place, help="centre of a flat region for the noise; may be repeated")
    regions.add_argument("--background", **place, help="centre of a background region for CNR; likewise")
    regions.add_argument("--region-px", type=int, default=24, metavar="N", help="their side (default 24)")
    parser.set_defaults(run=run)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="a folder")
    parser.add_argument("--reference", metavar="REF", type=Path, help="the same scans at full dose")
    parser.add_argument(
        "--window",
        type=float,
        nargs=2,
        default=(-160.0, 240.0),
        metavar=("LOW", "HIGH"),
        help="in HU, for PSNR and SSIM (default -160 240)",
    )
    add_scan_options(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    parser.add_argument("-q", "--quiet", action="store_true", help="show only problems and errors")


def report_keywords(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("reference", "series", "scale", "overwrite", "quiet")}


def run(args: argparse.Namespace) -> int:
    if args.region_px < 8:
        raise UsageError("--region-px must be at least 8.")
    from monai_psl.evaluation.assessment import Settings
    from monai_psl.evaluation.evaluate import evaluate
    from monai_psl.evaluation.regions import Roi

    def regions(centres: list[list[int]]) -> dict[int, list[Roi]]:
        by_slice: dict[int, list[Roi]] = {}
        back = 1 + args.region_px // 2
        for number, row, column in centres:
            by_slice.setdefault(number - 1, []).append(Roi(row - back, column - back, args.region_px))
        return by_slice

    settings = Settings(tuple(args.window), regions(args.flat), regions(args.background))
    evaluate(args.source, args.denoised, args.output, settings=settings, **report_keywords(args))
    return 0
