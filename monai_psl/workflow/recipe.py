"""A model's recipe: its training config, less the options of any one run."""

import json
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser
from monai.bundle.utils import merge_kv

from monai_psl.catalog import model_folder, overlay_file
from monai_psl.errors import UsageError
from monai_psl.models import ModelSpec
from monai_psl.workflow.job import TrainingJob
from monai_psl.workflow.overrides import is_import, references

TRAIN_CONFIG = Path("configs/train.yaml")
#: Keys that a model takes from the installed bundle: one run's options, and what metadata.json describes.
NOT_RECIPE = {field.name for field in fields(TrainingJob)} - {"default_minutes"} | {"job", "network_def"}

_OVERLAY_OF_NETWORK = {
    "PaperPSLNet": "psl_paper",
    "PaperHybridFilter": "hybrid_paper",
    "Noise2VoidUNet": "noise2void",
}
_OWN_FOLDER = {"_target_": "monai_psl.workflow.default_root"}


def read_config(path: Path) -> dict[str, Any]:
    """A config file as plain data. Nothing in it is evaluated."""
    try:
        config = ConfigParser.load_config_file(path)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    if not isinstance(config, dict | None):
        raise UsageError(f"{path} must hold lines of the form `key: value`.")
    return config or {}


def merge(config: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Apply an overlay or overrides, as MONAI does: `a#b` reaches in, and `+a` extends."""
    parser = ConfigParser(config, globals=False)
    for key, value in changes.items():
        try:
            if key.startswith("model_changes#"):
                parser.set(value, key)
            else:
                merge_kv(parser, key, value)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"Cannot set '{key}' in the training config: {error}") from error


def shipped_recipe(spec: ModelSpec) -> dict[str, Any]:
    """The installed bundle's config, with the overlay that this network needs."""
    installed = read_config(model_folder(spec.method) / TRAIN_CONFIG)
    if spec.network not in _OVERLAY_OF_NETWORK:
        return installed
    overlay = read_config(overlay_file(_OVERLAY_OF_NETWORK[spec.network]))
    if overlay["for_model"] == spec.method:
        merge(installed, {key: value for key, value in overlay.items() if key not in NOT_RECIPE})
    return installed


def saved_recipe(config: Mapping[str, Any], method: str) -> dict[str, Any]:
    """What a model keeps of the config that trained it. It names no scan and no folder of the run."""
    installed = read_config(model_folder(method) / TRAIN_CONFIG)
    recipe = {
        **installed,
        **{key: value for key, value in config.items() if key not in {*NOT_RECIPE, "_meta_"}},
    }
    recipe.update(bundle_root=_OWN_FOLDER, output_dir="model")
    # A key of the user's that only an option referred to may well hold a path.
    while unused := [
        key
        for key in recipe.keys() - installed.keys() - references(recipe)
        if not is_import(recipe[key]) and key != "finalize"
    ]:
        for key in unused:
            del recipe[key]
    return _as_written(recipe)


def bundle_configs(method: str, recipe: Mapping[str, Any]) -> dict[Path, str]:
    """The text of each config of a trained model. Those for inference are the installed bundle's."""
    texts = {TRAIN_CONFIG: yaml.safe_dump(dict(recipe), sort_keys=False, width=110)}
    for name in ("inference.yaml", "evaluate.yaml"):
        text = (model_folder(method) / "configs" / name).read_text(encoding="utf-8")
        texts[Path("configs", name)] = without_shipped_root(text)
    return {**texts, **json_twins(texts)}


def without_shipped_root(config_text: str) -> str:
    """A copy of a shipped config must never fall back on the installed weights."""
    return re.sub(
        r"(?m)^bundle_root: .*", f"bundle_root: {{_target_: {_OWN_FOLDER['_target_']}}}", config_text
    )


def json_twins(texts: Mapping[Path, str]) -> dict[Path, str]:
    """`monai.bundle.load` looks for train.json or inference.json, and never for YAML."""
    return {
        path.with_suffix(".json"): json.dumps(yaml.safe_load(text)) + "\n"
        for path, text in texts.items()
        if path.stem in ("train", "inference") and path.suffix == ".yaml"
    }


def _as_written(value: Any) -> Any:
    """Plain data, with references spelt as in the shipped configs. MONAI's parser respells them."""
    if isinstance(value, Mapping):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"@[\w:]+", lambda ref: ref[0].replace("::", "#"), value)
    if not isinstance(value, int | float | None):
        raise UsageError(
            f"Overrides must be plain data, so that the model can keep them, and {value!r} is not."
        )
    return value
