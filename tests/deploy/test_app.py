import json
import os
import shutil
import signal
from pathlib import Path

import pydicom
import pytest

from monai_psl.catalog import WEIGHTS_FILE, model_folder
from monai_psl.denoising import LoadedModel
from monai_psl.deploy.__main__ import main
from monai_psl.deploy.app import DenoiseApp
from monai_psl.deploy.status import STATUS_FILE


def recorded():
    return json.loads(Path("out", STATUS_FILE).read_text())


def test_without_cuda_the_app_gives_the_command_lines_pixels_for_every_slice(
    python, study, assert_as_command_line
):
    done = python("-m", "monai_psl.deploy", "-i", study, "-o", "out")
    assert done.returncode == 0, done.stderr
    assert_as_command_line(study, "out", files=8)
    assert (recorded()["status"], recorded()["exit_status"]) == ("succeeded", 0)
    source, derived = pydicom.dcmread(study / "plain/0001.dcm"), pydicom.dcmread("out/plain/0001.dcm")
    assert (derived.Modality, derived.ImageType[0]) == ("CT", "DERIVED")
    assert derived.StudyInstanceUID == source.StudyInstanceUID
    assert derived.SeriesInstanceUID != source.SeriesInstanceUID


@pytest.mark.parametrize("model", ["psl", "repository", "repository/mine", f"repository/mine/{WEIGHTS_FILE}"])
def test_a_model_is_named_in_any_of_the_sdks_ways(model, study, assert_as_command_line):
    shutil.copytree(model_folder("psl"), "repository/mine")
    assert main(["-i", str(study), "-o", "out", "-m", model, "--noise", "35", "-l", "error"]) == 0
    assert_as_command_line(study, "out", "--model", "psl", "--noise", 35, files=8)


def test_the_sdks_default_folders_are_used(study, assert_as_command_line):
    shutil.copytree(study, "input")
    shutil.copytree(model_folder("hybrid"), "models/hybrid")
    assert main([]) == 0
    assert_as_command_line(study, "output", "--model", "hybrid", files=8)


def failure(arguments, capfd):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    message = capfd.readouterr().err
    assert "Traceback" not in message
    return stopped.value.code, message


def test_a_study_with_no_ct_is_an_error(study, edit, capfd):
    edit(study.rglob("*.dcm"), Modality="MR", SOPClassUID=pydicom.uid.MRImageStorage)
    status, message = failure(["-i", study, "-o", "out"], capfd)
    assert status == 1
    assert "Found no usable CT scan" in message
    assert [path.name for path in Path("out").iterdir()] == [STATUS_FILE]
    assert (recorded()["status"], recorded()["exit_status"]) == ("failed", 1)
    assert "Found no usable CT scan" in recorded()["message"]


def test_a_damaged_series_is_an_error_and_the_other_is_written(study, capfd):
    damaged = study / "plain/0002.dcm"
    damaged.write_bytes(damaged.read_bytes()[:-999])
    status, message = failure(["-i", study, "-o", "out"], capfd)
    assert status == 1
    assert "0002.dcm" in message
    assert sorted(scan["status"] for scan in recorded()["scans"]) == ["denoised", "failed"]
    assert [folder.name for folder in Path("out").iterdir() if folder.is_dir()] == ["phases"]


def test_a_missing_or_ambiguous_model_is_not_replaced_by_the_default(study, monkeypatch, capfd):
    monkeypatch.setenv("HOLOSCAN_MODEL_PATH", "repository")
    status, message = failure(["-i", study], capfd)
    assert (status, "is no model" in message) == (2, True)
    for name in ("psl", "hybrid"):
        shutil.copytree(model_folder(name), f"repository/{name}")
    status, message = failure(["-i", study], capfd)
    assert (status, "several models" in message) == (2, True)


def test_a_misspelt_option_is_a_wrong_call(study, capfd):
    status, message = failure(["-i", study, "--strenght", "1"], capfd)
    assert (status, "--strenght" in message) == (2, True)


def test_sigterm_stops_the_app_after_the_current_series(study, monkeypatch, capfd):
    # Not SIGINT, after which Holoscan may end the whole process, and so the tests.
    apps, compose, process = [], DenoiseApp.compose, LoadedModel.stream

    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        apps[0].stopping.wait(20)
        return process(*arguments)

    monkeypatch.setattr(DenoiseApp, "compose", lambda app: apps.append(app) or compose(app))
    monkeypatch.setattr(LoadedModel, "stream", interrupted)
    status, message = failure(["-i", study, "-o", "out"], capfd)
    assert (status, "Stopped" in message) == (130, True)
    assert recorded()["status"] == "stopped"
    assert [folder.name for folder in Path("out").iterdir() if folder.is_dir()] == ["phases"]
