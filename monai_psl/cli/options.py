"""Options that several commands share."""

import argparse
from typing import Any

from monai_psl.catalog import BUNDLES, DEFAULT_MODEL
from monai_psl.paths import user_path


def add_model_option(parser: argparse.ArgumentParser, role: str) -> None:
    names = ", ".join(BUNDLES)
    parser.add_argument(
        "--model",
        metavar="NAME|MODEL",
        help=f"{role}: {names}, or a trained folder (default {DEFAULT_MODEL})",
    )


def add_level_options(parser: argparse.ArgumentParser) -> None:
    level = parser.add_argument_group("level (at most one)").add_mutually_exclusive_group()
    level.add_argument(
        "--dose-gain",
        type=float,
        metavar="G",
        help="leave the noise of a scan at G times the dose (default 4)",
    )
    level.add_argument(
        "--noise",
        dest="noise_hu",
        type=float,
        metavar="HU",
        help="leave this much noise in flat tissue; a quieter scan comes back unchanged",
    )
    level.add_argument("--strength", type=float, metavar="S", help="0 (the input) to 1 (the lowest error)")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=user_path,
        required=True,
        help="a folder; or a file, for one NIfTI file",
    )
    parser.add_argument("--format", choices=("nifti",), help="write this format instead of the input's")
    add_private_option(parser)


def add_private_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-private", action="store_true", help="keep private DICOM tags")


def add_scan_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--series", metavar="N|UID", help="only the DICOM series with this number or UID")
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


def given(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, under the Python function's names."""
    return {name: value for name, value in vars(args).items() if name != "run" and value is not None}


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """As `given`, for a command whose work the processes of torchrun share."""
    import torch.distributed

    return {**given(args), "distributed": torch.distributed.is_torchelastic_launched()}
