import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from monai_psl.cli import main
from monai_psl.demo import run_demo
from monai_psl.errors import UsageError
from monai_psl.io import find_scan, write_dicom_series, write_nifti


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder, and gives its exit status and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, capsys.readouterr().err

    return run


@pytest.fixture
def denoise(cli):
    return lambda source, *options: cli("denoise", source, "-o", "out", "--model", "psl", *options)


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "monai_psl", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "denoise" in result.stdout
    assert not {"torch", "monai", "numpy"} & set(result.stderr.split())


def test_a_batch_goes_on_past_a_damaged_scan_and_a_rerun_does_the_rest(denoise, sharp_nifti, sharp_dicom):
    shutil.copytree(sharp_dicom, "in/series")
    Path("in/notes.txt").write_text("no scan")
    Path("in/a.nii").write_bytes(sharp_nifti.read_bytes()[:9000])
    status, messages = denoise("in")
    assert status == 1
    assert "1 scan denoised, 1 failed, 1 file skipped" in messages
    assert "a.nii" in messages
    assert [path.name for path in Path("out").iterdir()] == ["series"]

    shutil.copyfile(sharp_nifti, "in/a.nii")
    status, messages = denoise("in")
    assert status == 0
    assert "1 scan denoised, 1 already written" in messages


def test_other_settings_replace_an_output_only_when_asked(denoise, sharp_nifti):
    assert denoise(sharp_nifti)[0] == 0
    status, messages = denoise(sharp_nifti, "--strength", 0)
    assert status == 1
    assert "--overwrite" in messages
    assert denoise(sharp_nifti, "--strength", 0, "--overwrite")[0] == 0
    np.testing.assert_array_equal(
        find_scan("out", include_own_output=True).read(), find_scan(sharp_nifti).read()
    )


def test_one_series_can_be_written_as_nifti_with_its_uncertainty(denoise, sharp_scan):
    for number in (3, 4):
        write_dicom_series(sharp_scan.noisy[:2], f"in/{number}", series_number=number)
    assert denoise("in", "--series", 4, "--format", "nifti", "--uncertainty")[0] == 0
    assert sorted(path.name for path in Path("out").rglob("*.gz")) == [
        "series-4.nii.gz",
        "series-4_uncertainty.nii.gz",
    ]


def test_a_scale_makes_other_units_usable(denoise, sharp_scan):
    write_nifti((sharp_scan.noisy.clamp(-1024, 3072) + 1024) / 4096, "unit.nii", dtype="float32")
    status, messages = denoise("unit.nii")
    assert status == 1
    assert "--scale" in messages
    assert denoise("unit.nii", "--scale", 4096, -1024)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["denoise", "empty"], 1, "empty"),
        (["denoise", "notes.txt"], 1, "notes.txt"),
        (["denoise", "absent"], 2, "absent does not exist"),
        (["denoise", "empty", "--strength", "1.5"], 2, "from 0 to 1"),
        (["denoise", "empty", "--model", "pls"], 2, "'pls' is no model"),
        (["denoise", "empty", "--device", "gpu"], 2, "'gpu'"),
        (["train", "empty"], 1, "empty"),
        (["train", "empty", "--minutes", "0"], 2, "positive"),
        (["train", "empty", "--overlay", "papre"], 2, "psl_paper"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(cli, arguments, status, message):
    Path("empty").mkdir()
    Path("notes.txt").write_text("no scan")
    result = cli(arguments[0], "--model", "psl", *arguments[1:], "-o", "out")
    assert result[0] == status
    assert message in result[1]
    assert not Path("out").exists()


def test_names_that_look_like_config_syntax_stay_names(cli, sharp_nifti):
    shutil.copyfile(sharp_nifti, "$a#b.nii")
    assert (
        cli("train", "$a#b.nii", "-o", "@model", "--model", "psl", "--iterations", 1, "--no-mlflow")[0] == 0
    )
    assert cli("denoise", "$a#b.nii", "-o", "%out::1", "--model", "@model")[0] == 0
    assert Path("%out::1/$a#b.nii").exists()


def test_a_bundle_can_be_copied_to_edit(cli, sharp_nifti):
    assert cli("bundle", "psl", "-o", "mine")[0] == 0
    assert Path("mine/overlays/psl_paper.yaml").exists()
    assert cli("denoise", sharp_nifti, "-o", "out", "--model", "mine")[0] == 0
    assert cli("bundle", "psl", "-o", "mine")[0] == 2


def test_the_demo_draws_a_picture_and_replaces_only_itself(cli):
    Path("mine/model").mkdir(parents=True)
    with pytest.raises(UsageError, match="not from a demo"):
        run_demo(Path("mine"))
    for _ in range(2):
        assert run_demo(Path("demo"), minutes=1e-6, size_px=96).read_bytes().startswith(b"\x89PNG")
