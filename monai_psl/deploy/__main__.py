"""`python -m monai_psl.deploy`."""

import argparse
import os
import sys
from collections.abc import Sequence

from monai_psl.catalog import BUNDLES, DEFAULT_MODEL
from monai_psl.cli.options import add_level_options, add_private_option, add_run_options, add_scan_options
from monai_psl.cli.process import start_core
from monai_psl.deploy import require_sdk
from monai_psl.exits import exit_on_error


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m monai_psl.deploy",
        description="The MONAI Deploy app: denoise each CT series in a folder. For research use only.",
        epilog="The SDK's other options, such as --log-level and --workdir, are passed on to it.",
        allow_abbrev=False,
    )
    parser.add_argument("-i", "--input", metavar="DICOM_DIR", help="default: $HOLOSCAN_INPUT_PATH, or input")
    parser.add_argument("-o", "--output", metavar="OUT", help="default: $HOLOSCAN_OUTPUT_PATH, or output")
    parser.add_argument(
        "-m",
        "--model",
        metavar="NAME|MODEL",
        help=f"{', '.join(BUNDLES)}, a trained folder, or a folder that holds one "
        f"(default: $HOLOSCAN_MODEL_PATH, or models, or {DEFAULT_MODEL})",
    )
    add_level_options(parser)
    add_private_option(parser)
    add_scan_options(parser)
    add_run_options(parser)
    args, for_sdk = parser.parse_known_args(argv)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # `import monai` imports MLflow
    with exit_on_error():
        require_sdk()
        start_core()
        from monai_psl.deploy.app import DenoiseApp

        DenoiseApp([parser.prog, *for_sdk], **vars(args)).run_until_interrupted()
    return 0


if __name__ == "__main__":
    sys.exit(main())
