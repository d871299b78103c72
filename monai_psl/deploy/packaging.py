"""Staging the app for `monai-deploy package`, which builds a MONAI Application Package from it."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.version import Version

from monai_psl import __version__
from monai_psl.catalog import BUNDLES, METADATA_FILE, OVERLAYS, WEIGHTS_FILE, model_folder
from monai_psl.denoising import load
from monai_psl.errors import PslError, UsageError

_PACKAGE = Path(__file__).resolve().parents[1]
# Nothing else of a trained folder may travel: its previews show patients.
_MODEL_FILES = (METADATA_FILE, WEIGHTS_FILE, Path("LICENSE"), Path("docs/README.md"))
_MAIN = '''"""Starts the monai-psl app from the copy of the package beside this file."""

import sys

from monai_psl.deploy.__main__ import main

sys.exit(main())
'''
_CONFIG = {
    "application": {
        "title": "monai-psl low-dose CT denoising",
        "version": __version__,
        "input-formats": ["file"],
        "output-formats": ["file"],
    },
    "resources": {"cpu": 1, "memory": "4Gi"},
}


def stage(model: str | Path, folder: Path) -> None:
    """Fill a new folder with `app/`, `models/` and `app.yaml`."""
    if folder.exists():
        raise UsageError(f"{folder} exists. Name a new folder.")
    loaded = load(model, device="cpu")  # a model that cannot run must not get as far as an image
    pins = requirements()
    app = folder / "app"
    # The image installs the requirements before it copies the app, so the package travels as source.
    _copy(_PACKAGE, app / "monai_psl")
    _copy(OVERLAYS, app / "monai_psl" / "configs")
    for name, bundle in BUNDLES.items():
        _copy(model_folder(name), app / "monai_psl" / "bundles" / bundle)
    _copy(model_folder(model), folder / "models" / loaded.spec.method, _MODEL_FILES)
    (app / "__main__.py").write_text(_MAIN)
    (app / "requirements.txt").write_text("".join(f"{pin}\n" for pin in pins))
    (folder / "app.yaml").write_text(yaml.safe_dump(_CONFIG, sort_keys=False))


def requirements() -> list[str]:
    """The package's dependencies and its `deploy` extra, at the versions that are installed here."""
    declared = map(Requirement, metadata.requires("monai-psl") or [])
    names = [each.name for each in declared if not each.marker or each.marker.evaluate({"extra": "deploy"})]
    try:
        return [f"{name}=={Version(metadata.version(name)).public}" for name in names]
    except metadata.PackageNotFoundError as error:
        raise PslError(f"{error.name} is not installed. Install monai-psl's `deploy` extra.") from error


def packager_command(folder: Path, tag: str, platform: str, more: Sequence[str] = ()) -> list[str]:
    folder = folder.absolute()
    paths = [folder / "app", "--config", folder / "app.yaml", "--models", folder / "models"]
    return ["monai-deploy", "package", *map(str, paths), "--tag", tag, "--platform", platform, *more]


def build_image(command: Sequence[str]) -> None:
    """Run the packager, or say how to once a Docker engine is there."""
    again = f"The app is staged. To build its image, run:\n  {shlex.join(command)}"
    if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
        raise PslError(f"No Docker engine answers, so no image was built. {again}")
    # This environment need not be active.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    if subprocess.run(command, env={**os.environ, "PATH": path}).returncode:
        raise PslError(f"monai-deploy package failed, as it says above. {again}")


def _copy(source: Path, target: Path, files: Iterable[Path] | None = None) -> None:
    """Without the files' modes, since an installation may be read-only."""
    for name in files or [path.relative_to(source) for path in source.rglob("*")]:
        if (source / name).is_file() and "__pycache__" not in name.parts:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)
