"""`monai-psl package`."""

import argparse
import shlex
from typing import Any

from monai_psl import __version__
from monai_psl.catalog import DEFAULT_MODEL
from monai_psl.cli.options import add_model_option
from monai_psl.deploy import require_sdk
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "package",
        help="build a MONAI Deploy application package",
        description="Stage the Deploy app, a model and their requirements in DIR, and build a container "
        "image from them with `monai-deploy package`. That needs a Docker engine and the network.",
    )
    parser.add_argument("-o", "--output", metavar="DIR", type=user_path, required=True, help="a new folder")
    add_model_option(parser, "the model")
    parser.add_argument("--tag", default=f"monai-psl:{__version__}", help="the image's (default %(default)s)")
    parser.add_argument("--platform", default="x86_64", help="the image's (default %(default)s)")
    parser.add_argument("--stage-only", action="store_true", help="print the packager's command, and stop")
    parser.add_argument("more", nargs="*", metavar="-- OPTION", help="more options for the packager")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    require_sdk()
    from monai_psl.deploy.packaging import build_image, packager_command, stage

    stage(args.model or DEFAULT_MODEL, args.output)
    command = packager_command(args.output, args.tag, args.platform, args.more)
    if args.stage_only:
        print(shlex.join(command))
    else:
        build_image(command)
    return 0
