"""From a bundle's config and a user's options to a parser that is ready to build the engines."""

import copy
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from monai.bundle import ConfigParser

from monai_psl.catalog import DEFAULT_MODEL, METADATA_FILE, model_folder
from monai_psl.engines import Checkpoint, InferenceJob, TrainingJob
from monai_psl.errors import PslError, UsageError
from monai_psl.models import Recipe, parse_metadata, read_spec
from monai_psl.models.spec import is_plain
from monai_psl.options import CONVERTERS, convert_option
from monai_psl.workflow.overrides import check_keys


def open_config(
    kind: str, model: str | Path | None, options: Mapping[str, Any], overlays: Sequence[Path] = ()
) -> ConfigParser:
    """The installed bundle's `kind`.yaml, set to run `model`.

    Nothing in the model's folder reaches the parser but a checked `ModelSpec`, so the model runs no code.
    """
    folder = model_folder(DEFAULT_MODEL if model is None else model)
    spec = read_spec(folder)
    if options.get("resume") and (checkpoint := Checkpoint(Path(options["output_dir"]))).exists():
        begun = parse_metadata(checkpoint.run())
        spec = read_spec(model_folder(begun.method)) if begun.has_user_parts else begun
    installed = model_folder(spec.method)
    parser = ConfigParser()
    try:
        parser.read_config([installed / "configs" / f"{kind}.yaml", *overlays])
        parser.read_meta(installed / METADATA_FILE)
        # As a Path, a name is safe from the parser, which would read $, @, % and # in a string.
        paths = {k: Path(v) for k, v in options.items() if k.endswith("_dir") and isinstance(v, str)}
        parser.update({**options, **paths, "bundle_root": folder})
    except (OSError, KeyError, ValueError, AttributeError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot apply an overlay or override: {error}") from error
    settle(parser, installed / "configs")
    parser["spec"] = spec
    return parser


def settle(parser: ConfigParser, config_folder: Path, also_known: Collection[str] = ()) -> None:
    """Check the keys and options of a parser's config, and fill in its `bundle_root` and `job`."""
    config = parser.get()
    training = "train" in config
    kind = TrainingJob if training else InferenceJob
    options = [field.name for field in dataclasses.fields(kind) if field.name not in ("spec", "recipe")]
    check_keys(config, config_folder, {*options, *also_known, "_meta_"})
    if config.get("bundle_root") is None:
        parser["bundle_root"] = config_folder.absolute().parent
    for name in CONVERTERS.keys() & config.keys():
        if config[name] is not None and not _is_computed(config[name]):
            parser[name] = convert_option(name, config[name])

    job: dict[str, Any] = {"_target_": kind, "spec": "@trained_spec" if training else "@spec"}
    if training:
        job["recipe"] = _recipe(config, config_folder.absolute().parent, options)
        _carry_over(parser)
        torch.manual_seed(_resolved(parser, "seed") or 0)  # for the network's first weights
    for name in options:
        if (value := _resolved(parser, name)) is not None:
            job[name] = convert_option(name, value) if name in CONVERTERS else value
    parser["job"] = job


def build(parser: ConfigParser, name: str) -> Any:
    """The object that the config calls `name`. A user's error is raised as it is, not in MONAI's wrapping."""
    try:
        return parser.get_parsed_content(name)
    except RuntimeError as error:
        cause = error.__cause__
        if isinstance(cause, PslError):
            raise cause from cause.__cause__
        if isinstance(cause, TypeError) and "keyword argument" in str(cause):
            raise UsageError(f"An override is misspelt: {cause}") from error
        raise


def _resolved(parser: ConfigParser, name: str) -> Any:
    value = parser.get().get(name)
    return build(parser, name) if _is_computed(value) else value


def _is_computed(value: Any) -> bool:
    return isinstance(value, str) and not is_plain(value)


def _carry_over(parser: ConfigParser) -> None:
    """A resumed training keeps the options that it began with. Only its budget may be given anew."""
    output = _resolved(parser, "output_dir")
    if _resolved(parser, "resume") and output and (checkpoint := Checkpoint(Path(output))).exists():
        begun = checkpoint.run()["options"]
        new_budget = _resolved(parser, "minutes") or _resolved(parser, "iterations")
        for name in ("seed", "from_scratch") + (() if new_budget else ("minutes", "iterations")):
            parser[name] = None if begun[name] is None else convert_option(name, begun[name])


def _recipe(config: Mapping[str, Any], folder: Path, options: Collection[str]) -> Recipe:
    fresh = {"output_dir": "model", "from_scratch": False, "device": "auto", "seed": 0}
    kept = {
        key: fresh.get(key) if key in options and key != "default_minutes" else value
        for key, value in config.items()
        if key != "_meta_"
    }
    try:
        text = yaml.safe_dump({**kept, "job": None}, sort_keys=False)
    except yaml.YAMLError as error:
        raise UsageError(f"Overrides must be plain data, so that the model can keep them: {error}") from error
    changes = config["model_changes"] if isinstance(config["model_changes"], Mapping) else {}
    arguments = changes.get("network_args", {})
    return Recipe(folder, copy.deepcopy(config["_meta_"]), text, copy.deepcopy(arguments))
