"""`monai-psl bundle`."""

import argparse
import shutil
from pathlib import Path
from typing import Any

from monai_psl.catalog import BUNDLES, OVERLAYS, model_folder
from monai_psl.errors import UsageError
from monai_psl.paths import user_path


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "bundle",
        help="copy a shipped MONAI Bundle, to edit it",
        description="Copy a shipped model's bundle to DIR, and the overlays to DIR/overlays.",
    )
    parser.add_argument("name", choices=tuple(BUNDLES), help="the model")
    parser.add_argument("-o", "--output", metavar="DIR", type=user_path, required=True, help="a new folder")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.output.exists():
        raise UsageError(f"{args.output} exists. Name a new folder.")
    from monai_psl.workflow.recipe import json_twins, without_shipped_root

    # Without the files' modes, since an installation may be read-only.
    for source, target in ((model_folder(args.name), args.output), (OVERLAYS, args.output / "overlays")):
        for path in filter(Path.is_file, source.rglob("*")):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    configs = {
        path: without_shipped_root(path.read_text(encoding="utf-8"))
        for path in args.output.glob("configs/*.yaml")
    }
    for path, text in {**configs, **json_twins(configs)}.items():
        path.write_text(text, encoding="utf-8")
    print(f"python -m monai.bundle run training --config_file {args.output / 'configs' / 'train.yaml'}")
    return 0
