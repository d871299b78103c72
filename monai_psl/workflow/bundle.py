"""A config's folder and model, with or without its metadata in the parser."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_psl.catalog import METADATA_FILE, model_folder
from monai_psl.errors import UsageError
from monai_psl.models import ModelSpec, parse_metadata, read_spec
from monai_psl.models.folder import read_json


def default_root(shipped: str | None = None, metadata: Mapping[str, Any] | None = None) -> Path:
    """The default `bundle_root`: the installed bundle if this is that one, and else the current folder."""
    if shipped is not None:
        folder = model_folder(shipped)
        if not metadata or parse_metadata(metadata) == parse_metadata(read_json(folder / METADATA_FILE)):
            return folder
    return Path()


def describe(metadata: Mapping[str, Any] | None, bundle_root: str | Path) -> ModelSpec:
    """The model's description: from the parser's metadata if it has read any, and else from the folder's."""
    if metadata:
        return parse_metadata(metadata)
    if not Path(bundle_root, METADATA_FILE).is_file():
        raise UsageError(
            f"{Path(bundle_root).absolute()} has no {METADATA_FILE}. Set bundle_root to the model's folder."
        )
    return read_spec(Path(bundle_root))
