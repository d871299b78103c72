"""`monai-psl upgrade`."""

import argparse
from typing import Any

from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "upgrade",
        help="rewrite an older model's configs",
        description="Rewrite the configs of an earlier release's model, so that `python -m monai.bundle` "
        "runs them. The weights and the pixels stay the same. --model needs no upgrade.",
    )
    parser.add_argument("model", metavar="MODEL", type=user_path, help="the model's folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from monai_psl.console import Console
    from monai_psl.workflow.upgrade import BACKUP_FOLDER, upgrade

    if upgrade(args.model):
        Console().say(f"Upgraded {args.model}. Its old configs are in {args.model / BACKUP_FOLDER}.")
    else:
        Console().say(f"{args.model} is up to date.")
    return 0
