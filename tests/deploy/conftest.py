"""These tests run with `make test-deploy`, on the installed wheel, in an environment that has the SDK."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pydicom
import pytest

from monai_psl.cli import main
from monai_psl.io import write_dicom_series

collect_ignore_glob = [] if find_spec("holoscan") else ["test_*.py"]

# Without its cache, the loader finds no CUDA that the system may have.
WITHOUT_CUDA = ["/lib64/ld-linux-x86-64.so.2", "--inhibit-cache", sys.executable]
NO_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os.write(2, f"used the network: {event} {arguments}".encode())
        os._exit(99)

sys.addaudithook(refuse)
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def python(tmp_path_factory):
    """Runs Python as on a machine with no CUDA, and ends it if it reaches for the network."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(NO_NETWORK)

    def run(*arguments, **variables):
        # Little is inherited: MLflow would hold back its telemetry if it saw that this is a test.
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "OMP_NUM_THREADS") if name in os.environ}
        environment = {**kept, "PYTHONPATH": str(site), **variables}
        command = [*WITHOUT_CUDA, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def edit():
    def change(files, **values):
        for file in files:
            dataset = pydicom.dcmread(file)
            dataset.update(values)
            dataset.save_as(file)

    return change


@pytest.fixture(scope="session")
def original_study(sharp_scan, tmp_path_factory):
    """Series 1 in `plain`, and series 2 in `phases`, which passes each position twice."""
    folder, hu = tmp_path_factory.mktemp("study"), sharp_scan.noisy.numpy()
    study_uid = pydicom.dcmread(write_dicom_series(hu, folder / "plain", step_mm=2.0)[0]).StudyInstanceUID
    for index, file in enumerate(write_dicom_series(hu[:, :96], folder / "phases", series_number=2)):
        dataset = pydicom.dcmread(file)
        dataset.ImagePositionPatient, dataset.AcquisitionNumber = [0, 0, index % 2], 1 + index // 2
        dataset.StudyInstanceUID = study_uid
        dataset.save_as(file)
    return folder


@pytest.fixture
def study(original_study, tmp_path):
    return shutil.copytree(original_study, tmp_path / "study")


@pytest.fixture
def assert_as_command_line(tmp_path):
    def pixels(folder):
        return {file.relative_to(folder): pydicom.dcmread(file).pixel_array for file in folder.rglob("*.dcm")}

    def check(source, output, *options, files):
        assert main(["denoise", str(source), "-o", "command_line", *map(str, options)]) == 0
        written, noisy = pixels(tmp_path / output), pixels(source)
        assert len(written) == files
        np.testing.assert_equal(written, pixels(tmp_path / "command_line"))
        assert not any(np.array_equal(image, noisy[name]) for name, image in written.items())

    return check
