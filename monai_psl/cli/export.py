"""`monai-psl export`."""

import argparse
from importlib.util import find_spec
from typing import Any

from monai_psl.cli.options import add_model_option
from monai_psl.errors import PslError
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="save a model's network as ONNX",
        description="Save a model's network as ONNX for slices of any size, once ONNX Runtime has given "
        "the same values as PyTorch. docs/export.md says what must be done outside the graph.",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=user_path, required=True, help="such as cpsl.onnx"
    )
    add_model_option(parser, "the model")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise PslError("ONNX is not installed. In a clone of monai-psl, run: pip install '.[onnx]'")
    from monai_psl.export import export_onnx

    difference = export_onnx(args.output, model=args.model, overwrite=args.overwrite)
    print(
        f"Wrote {args.output}. On test slices, ONNX Runtime is within {difference:.1g} of PyTorch's estimate."
    )
    return 0
