"""Options that several commands share."""

import argparse
from typing import Any

from monai_psl.catalog import BUNDLES, DEFAULT_MODEL


def add_model_option(parser: argparse.ArgumentParser, role: str) -> None:
    names = ", ".join(BUNDLES)
    parser.add_argument(
        "--model",
        metavar="NAME|MODEL",
        help=f"{role}: {names}, or a trained folder (default {DEFAULT_MODEL})",
    )


def add_scan_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--series", type=int, metavar="N", help="only this DICOM series number")
    parser.add_argument(
        "--scale",
        type=float,
        nargs=2,
        metavar=("SLOPE", "INTERCEPT"),
        help="HU = SLOPE x value + INTERCEPT, for files that are not in HU",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace existing output, never an input")
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)"
    )
    parser.add_argument(
        "--precision",
        choices=("auto", "float32"),
        default="auto",
        help="auto uses 16 bits inside the network where the processor has them",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show only warnings and errors")


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, for the Python API. Under torchrun, its processes share the work."""
    import torch.distributed

    given = {name: value for name, value in vars(args).items() if name != "run" and value is not None}
    return {**given, "distributed": torch.distributed.is_torchelastic_launched()}
