"""The shipped models, and where they are installed."""

import os
from pathlib import Path

from monai_psl.errors import UsageError
from monai_psl.paths import user_path

BUNDLES = {"cpsl": "cpsl_denoising", "psl": "psl_denoising", "hybrid": "hybrid_filter_denoising"}
DEFAULT_MODEL = "cpsl"

METADATA_FILE = Path("configs/metadata.json")
WEIGHTS_FILE = Path("models/model.pt")

_PACKAGE = Path(__file__).resolve().parent
# A wheel has `bundles` and `configs` inside the package; a checkout has them beside it.
_RESOURCES = _PACKAGE if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent
OVERLAYS = _RESOURCES / "configs"


def overlay_file(overlay: str | os.PathLike) -> Path:
    """A user's overlay by its path, or one that comes with the package by its name."""
    shipped = {path.stem: path for path in sorted(OVERLAYS.glob("*.yaml"))}
    if Path(overlay).is_file():
        return Path(overlay)
    if overlay not in shipped:
        raise UsageError(f"'{overlay}' is no overlay. Give a config file, or one of {', '.join(shipped)}.")
    return shipped[str(overlay)]


def model_folder(model: str | Path) -> Path:
    """The bundle of a shipped model's name, or the folder of a trained one."""
    if model in BUNDLES:
        return _RESOURCES / "bundles" / BUNDLES[str(model)]
    folder = user_path(model)
    if not (folder / METADATA_FILE).is_file():
        raise UsageError(
            f"'{model}' is no model. Give {', '.join(BUNDLES)}, or a folder that holds {METADATA_FILE}."
        )
    return folder.absolute()
