import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

import monai_psl
from monai_psl.catalog import BUNDLES, WEIGHTS_FILE, model_folder, overlay_file
from monai_psl.cli import main


def test_the_installed_wheel_has_every_model_and_overlay():
    files = [model_folder(name) / WEIGHTS_FILE for name in BUNDLES]
    for path in (Path(monai_psl.__file__), overlay_file("multi_process"), *files):
        assert path.is_file()
        assert path.is_relative_to(Path(sysconfig.get_path("purelib")).resolve())


def test_the_wheel_runs_nothing_as_python_starts():
    assert [file for file in metadata.files("monai-psl") if file.suffix == ".pth"] == []


@pytest.fixture
def set_up(python):
    """The second step of the install, undone afterwards so that the other tests run without it."""
    assert python("-m", "monai_psl.deploy.setup").returncode == 0
    yield
    Path(sysconfig.get_path("purelib"), "monai_psl_cudart.pth").unlink()


def test_with_no_cuda_or_network_a_bundle_trains_and_its_moved_model_denoises(
    set_up, python, study, assert_as_command_line
):
    assert main(["bundle", "cpsl", "-o", "bundle"]) == 0
    small = {"patch_px": 32, "batch_size": 2}
    trained = python(
        *("-m", "monai.bundle", "run", "training", "--config_file", "bundle/configs/train.yaml"),
        *("--dataset_dir", study / "plain", "--output_dir", "model", "--iterations", 2),
        *(f"--train#dataset#{name}={value}" for name, value in small.items()),
    )
    assert trained.returncode == 0, trained.stderr
    shutil.move("model", "moved")
    denoised = python(
        *("-m", "monai.bundle", "run", "inference", "--config_file", "moved/configs/inference.yaml"),
        *("--dataset_dir", study, "--output_dir", "out"),
    )
    assert denoised.returncode == 0, denoised.stderr
    assert_as_command_line(study, "out", "--model", "moved", files=8)


def test_the_installed_wheel_can_write_a_report(study):
    assert main(["denoise", str(study / "plain"), "-o", "out"]) == 0
    assert main(["evaluate", str(study / "plain"), "out", "-o", "report"]) == 0
    assert Path("report/report.html").is_file()
