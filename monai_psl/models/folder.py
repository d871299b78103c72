"""Reading and writing the files of a model's folder, without running anything in it."""

import hashlib
import io
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_psl.catalog import METADATA_FILE, WEIGHTS_FILE
from monai_psl.errors import PslError
from monai_psl.io import staged
from monai_psl.models.spec import ModelSpec, parse_metadata


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise PslError(f"Cannot read {path}: {error}") from error


def read_spec(folder: Path) -> ModelSpec:
    """A model's description, refused unless it is plain data."""
    spec = parse_metadata(read_json(folder / METADATA_FILE))
    if spec.has_user_parts:
        raise PslError(
            f"The model in {folder} has user-written parts, which would run as code. If you trust it, use "
            f"`python -m monai.bundle run --config_file {folder / 'configs' / 'inference.yaml'}`."
        )
    return spec


def read_tensors(path: Path) -> Any:
    """A PyTorch file that holds nothing but tensors and plain data."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise PslError(f"Cannot read {path}: {error.strerror}. Copy it again, or train again.") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise PslError(f"{path} is damaged, or holds more than weights. Copy it again.") from error


def load_weights(network: torch.nn.Module, folder: Path) -> None:
    weights = read_tensors(folder / WEIGHTS_FILE)
    try:
        network.load_state_dict(weights)
    except (RuntimeError, TypeError) as error:
        raise PslError(
            f"The weights in {folder} do not fit this {type(network).__name__}. "
            "A network with other arguments must be trained from scratch."
        ) from error


def weights_hash(folder: Path) -> str:
    """Names the weights in a denoised scan's provenance."""
    return hashlib.sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest()[:12]


def tensor_bytes(content: Any) -> bytes:
    """`torch.save` into memory, because on a full disk it raises an error that names no cause."""
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """When all are on the disk, each replaces what was there, in order."""
    try:
        with staged(list(contents), durable=True, outdated=tuple) as drafts:
            for draft, content in zip(drafts, contents.values(), strict=True):
                draft.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise PslError(f"Cannot write to {min(contents).parent}: {error.strerror}.") from error
