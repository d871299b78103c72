"""Rewriting the configs of a format 1 model, whose weights and description need no change."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_psl import __version__, data, handlers, losses, optimizers
from monai_psl.catalog import METADATA_FILE, model_folder
from monai_psl.errors import UsageError
from monai_psl.models import ModelSpec, parse_metadata
from monai_psl.models.folder import read_json, write_files
from monai_psl.models.spec import FORMAT_VERSION, SECTION
from monai_psl.paths import user_path
from monai_psl.workflow.recipe import (
    NOT_RECIPE,
    TRAIN_CONFIG,
    bundle_configs,
    merge,
    read_config,
    saved_recipe,
    shipped_recipe,
)

BACKUP_FOLDER = Path("configs/format-1")

# What the new config builds in its own way.
_REPLACED = {*NOT_RECIPE, "trained_spec", "averaged", "refine", "train", "initialize", "run", "training"}
_MOVED = {
    "dataset#patch_px": "train#dataset#patch_px",
    "dataset#batch_size": "train#dataset#batch_size",
    "dataset#pool_megapixels": "train#dataset#pool_megapixels",
    "trainer#max_epochs": "train#trainer#max_epochs",
    "trainer#max_gradient_norm": "train#trainer#max_gradient_norm",
    "trainer#transform": "train#trainer#transform",
    "trainer#train_handlers": "+train#handlers",
    "trainer#loss": "self_supervised_loss",
    "trainer#optimizer": "optimizer",
    "trainer#schedule": "lr_schedule",
}
# cPSL's released settings, which its recipe on stacks of slices does not share.
_OLD_CPSL_DEFAULTS = {"dataset#batch_size": 24, "trainer#max_epochs": 8}


def upgrade(model: str | Path) -> bool:
    """Rewrite a model's configs, and keep the old ones in `BACKUP_FOLDER`. False if there was no need.

    Nothing in the model is evaluated. After an interruption, it can be run again.
    """
    folder = model_folder(user_path(model))
    metadata = read_json(folder / METADATA_FILE)
    spec = parse_metadata(metadata)
    if metadata[SECTION]["format_version"] == FORMAT_VERSION:
        return False
    backup = folder / BACKUP_FOLDER
    old = [
        folder / "configs" / name
        for name in ("train.yaml", "inference.yaml", "evaluate.yaml", METADATA_FILE.name)
    ]
    for path in old:
        if path.is_file() and not (backup / path.name).exists():
            write_files({backup / path.name: path.read_bytes()})
    saved = read_config(backup / TRAIN_CONFIG.name) if (backup / TRAIN_CONFIG.name).is_file() else {}
    configs = bundle_configs(spec.method, saved_recipe(upgraded_recipe(saved, spec), spec.method))
    metadata[SECTION]["format_version"] = FORMAT_VERSION
    metadata["required_packages_version"] = {"monai-psl": __version__}
    configs[METADATA_FILE] = json.dumps(metadata, indent=2) + "\n"  # last, since it marks the model as done
    write_files({folder / name: text for name, text in configs.items()})
    return True


def is_format_1(config: Mapping[str, Any]) -> bool:
    return "trained_spec" in config


def upgraded_recipe(old: Mapping[str, Any], spec: ModelSpec) -> dict[str, Any]:
    """Today's recipe for the model, with the settings and parts of its format 1 recipe."""
    changes = {key: value for key, value in old.items() if key not in _REPLACED}
    if isinstance(changes.get("learning_rate"), str) and "@from_scratch" in changes["learning_rate"]:
        changes["learning_rate"] = changes["learning_rate"].replace("@from_scratch", "@trainee.from_scratch")
    for place, new_place in _MOVED.items():
        part, key = place.split("#")
        try:
            value = old["train"][part][key]
        except (KeyError, TypeError):
            continue
        if spec.method == "cpsl" and value == _OLD_CPSL_DEFAULTS.get(place, ...):
            continue
        if key == "transform" and (value is None or _is_shipped_transform(value)):
            continue
        changes[new_place] = value
    config = shipped_recipe(spec)
    merge(config, json.loads(re.sub(r"monai_psl\.engines\.(\w+)", _new_name, _text(changes))))
    return config


def _is_shipped_transform(transform: Any) -> bool:
    """These now have their places in the new recipe."""
    return any(
        name in _text(transform)
        for name in ("@refine", "RandPadCropd", "BlindSpotd", '"monai_psl.transforms.Recorruptd"}')
    )


def _text(value: Any) -> str:
    pieces = json.JSONEncoder(default=str, skipkeys=True).iterencode(value)
    try:
        text = [piece for _, piece in zip(range(100_000), pieces, strict=False)]
        if next(pieces, None) is None:
            return "".join(text)
    except (ValueError, RecursionError):
        pass
    raise UsageError("The model's train.yaml refers to itself, or is far larger than any recipe.")


def _new_name(old: re.Match[str]) -> str:
    module = next(
        (module for module in (data, handlers, losses, optimizers) if hasattr(module, old[1])), None
    )
    return old[0] if module is None else f"{module.__name__}.{old[1]}"
