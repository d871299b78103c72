"""From a model, overlays and overrides to a parser that is ready to build the trainer."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_psl.catalog import BUNDLES, DEFAULT_MODEL, METADATA_FILE, model_folder, overlay_file
from monai_psl.console import Console
from monai_psl.errors import UsageError
from monai_psl.models import ModelSpec, parse_metadata, read_spec
from monai_psl.models.checkpoint import CheckpointFolder
from monai_psl.models.folder import read_json
from monai_psl.models.spec import FORMAT_VERSION, SECTION
from monai_psl.paths import user_path
from monai_psl.workflow.overrides import check_overrides, users_error
from monai_psl.workflow.recipe import (
    NOT_RECIPE,
    TRAIN_CONFIG,
    merge,
    read_config,
    saved_recipe,
    shipped_recipe,
)
from monai_psl.workflow.trust import first_untrusted
from monai_psl.workflow.upgrade import is_format_1, upgraded_recipe

# These say where files go and what runs, so they are never a model's to change.
_ALWAYS_INSTALLED = {*NOT_RECIPE, "trainee", "writer", "initialize", "run", "training", "finalize", "_meta_"}


def open_training(
    model: str | Path | None, overlays: Sequence[str | os.PathLike], overrides: Mapping[str, Any]
) -> ConfigParser:
    """The model's training config, with the overlays and then the overrides merged in.

    Of the model's folder, only a checked description and a trusted recipe reach the parser.
    """
    if isinstance(overlays, str | os.PathLike):
        overlays = [overlays]
    changes = [read_config(overlay_file(str(user_path(overlay)))) for overlay in overlays]
    # As a Path, a name is safe from the parser, which would read $, @, % and # in a string.
    paths = {
        k: user_path(v)
        for k, v in overrides.items()
        if k.endswith("_dir") and isinstance(v, str | os.PathLike)
    }
    changes.append({**overrides, **paths})
    given = {key: value for change in changes for key, value in change.items()}

    begun = None
    if (
        given.get("resume")
        and "output_dir" in paths
        and (checkpoint := CheckpointFolder(paths["output_dir"])).exists()
    ):
        begun = parse_metadata(checkpoint.run())
    if model is None:
        model = begun.method if begun else given.get("for_model") or DEFAULT_MODEL
    folder = model_folder(model if model in BUNDLES else user_path(model))
    spec = read_spec(folder)
    if begun and begun.method != spec.method:
        raise UsageError(
            f"The checkpoint is of the {begun.method} model, not {spec.method}. Leave out --model."
        )

    config = shipped_recipe(begun or spec) if model in BUNDLES else _models_recipe(folder, spec)
    for change in changes:
        merge(config, change)
    metadata = read_json(model_folder(spec.method) / METADATA_FILE)
    config.update(
        bundle_root=folder, _meta_={**metadata, SECTION: {"format_version": FORMAT_VERSION, **vars(spec)}}
    )
    parser = ConfigParser(config)
    check_overrides(parser, model_folder(spec.method) / "configs")
    return parser


def build(parser: ConfigParser, name: str) -> Any:
    """The object that the config calls `name`. A user's error is raised as it is, not in MONAI's wrapping."""
    try:
        return parser.get_parsed_content(name)
    except (RuntimeError, ModuleNotFoundError) as error:
        if (cause := users_error(error)) is not None:
            raise cause from cause.__cause__
        if error.__cause__ is None:
            raise
        raise UsageError(f"{str(error).partition(' with keywords')[0].strip()}: {error.__cause__}") from error
    except (KeyError, ValueError) as error:
        raise UsageError(f"The training config is wrong: {error}") from error


def _models_recipe(folder: Path, spec: ModelSpec) -> dict[str, Any]:
    config, path = shipped_recipe(spec), folder / TRAIN_CONFIG
    if not path.is_file():
        return config
    saved = read_config(path)
    if is_format_1(saved):
        saved = upgraded_recipe(saved, spec)
    own = {key: value for key, value in saved.items() if key not in _ALWAYS_INSTALLED}
    if (untrusted := first_untrusted(own)) is not None:
        Console().warn(
            f"The model's recipe has a part that would run as code ({untrusted[:80]}), so the installed one "
            f"is used. If you trust the model, add --overlay {path}."
        )
        return config
    return saved_recipe({**config, **own}, spec.method)
