import json
import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from monai_psl.catalog import model_folder
from monai_psl.cli import main

# Stands in for the Docker client, and keeps the build context instead of building an image.
DOCKER = """#!/bin/sh
case "$1 $2" in
"buildx ls") echo '{"Name": "holoscan_app_builder", "Driver": "docker-container"}' ;;
"buildx inspect") echo "Name: holoscan_app_builder" ;;
"buildx build") for context; do :; done; cp -r "$context" context ;;
"image inspect") echo '[{"Id": "sha256:0"}]' ;;
esac
"""
# The packager would download this.
IMAGES = {
    "4.2.0": {
        "holoscan": {
            "wheel-version": "4.2.0",
            "debian-version": "4.2.0",
            "base-images": {"dgpu": "base:latest"},
            "build-images": {"igpu": {}, "dgpu": {}, "cpu": {}},
        }
    }
}


@pytest.fixture
def docker(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "docker").write_text(script)
        (tmp_path / "docker").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    Path("images.json").write_text(json.dumps(IMAGES))
    return install


def test_the_real_packager_makes_a_build_context_whose_app_runs(
    docker, python, study, assert_as_command_line
):
    docker(DOCKER)
    shutil.copytree(model_folder("psl"), "trained")
    Path("trained/preview.png").write_text("a patient")
    options = ["--source", "images.json", "--build-cache", "cache"]
    assert main(["package", "--model", "trained", "-o", "staged", "--", *options]) == 0

    assert "monai-deploy-app-sdk==4.0.0" in Path("context/Dockerfile").read_text()
    pins = Path("context/pip/requirements.txt").read_text().split()
    assert {"holoscan-cu13==4.2.0", f"highdicom=={metadata.version('highdicom')}"} < set(pins)
    assert not any(pin.startswith(("monai-psl", "pytest")) for pin in pins)
    assert not list(Path("context").rglob("preview.png"))
    paths = {"INPUT": str(study), "OUTPUT": "out", "MODEL": "context/models"}
    done = python("context/app", **{f"HOLOSCAN_{name}_PATH": path for name, path in paths.items()})
    assert done.returncode == 0, done.stderr
    assert list(Path("context/app/monai_psl/deploy").glob("__pycache__/app.*")), "ran the installed copy"
    assert_as_command_line(study, "out", "--model", "psl", files=8)


def test_without_a_docker_engine_the_staged_folder_stays_and_the_command_is_given(docker, capsys):
    docker("#!/bin/sh\nexit 1\n")
    with pytest.raises(SystemExit, match="1"):
        main(["package", "-o", "my app", "--", "--source", "images.json"])
    assert f"monai-deploy package '{Path('my app/app').absolute()}' --config" in capsys.readouterr().err
    assert Path("my app/models/cpsl/models/model.pt").is_file()


def test_staging_alone_succeeds_and_never_reuses_a_folder(capsys):
    assert main(["package", "-o", "staged", "--stage-only"]) == 0
    assert capsys.readouterr().out.startswith("monai-deploy package")
    with pytest.raises(SystemExit, match="2"):
        main(["package", "-o", "staged", "--stage-only"])


def test_a_damaged_model_is_not_staged():
    shutil.copytree(model_folder("psl"), "trained")
    Path("trained/models/model.pt").write_text("cut")
    with pytest.raises(SystemExit, match="1"):
        main(["package", "--model", "trained", "-o", "staged", "--stage-only"])
    assert not Path("staged").exists()
