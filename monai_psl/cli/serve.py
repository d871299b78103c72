"""`monai-psl serve`."""

import argparse
from typing import Any

from monai_psl.cli.options import add_level_options, add_model_option, given
from monai_psl.cli.process import start_core
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "serve",
        help="be a DICOM node that denoises what it is sent, and forwards it",
        description="Receive CT series by DICOM, denoise them, and send the new series on. "
        "Options override the config file.",
    )
    parser.add_argument(
        "--forward", metavar="AE@HOST:PORT", action="append", help="a destination; repeat it for several"
    )
    parser.add_argument(
        "--spool", metavar="DIR", type=user_path, help="where images wait: a new or empty folder"
    )
    parser.add_argument("--port", type=int, help="the DICOM port (default 11112)")
    parser.add_argument("--ae-title", metavar="AE", help="the node's AE title (default DENOISE)")
    parser.add_argument(
        "--settle", metavar="SECONDS", type=float, help="a series is complete after this quiet (default 30)"
    )
    parser.add_argument("--bind", metavar="ADDRESS", help="listen here, not on 127.0.0.1; needs --allow")
    parser.add_argument("--allow", metavar="AE", nargs="+", action="extend", help="accept only these senders")
    parser.add_argument("--http-port", metavar="N", type=int, help="serve the status page on 127.0.0.1")
    parser.add_argument(
        "--config", metavar="FILE", type=user_path, help="a YAML file of settings, rules and TLS"
    )
    add_model_option(parser, "the model, where no rule names one")
    add_level_options(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="log only warnings and errors")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.node.config import Config, load_config
    from monai_psl.node.daemon import serve

    settings = {name: value for name, value in given(args).items() if name in Config.model_fields}
    config = load_config(args.config, **settings)
    serve(config, start_core, quiet=args.quiet)
    return 0
