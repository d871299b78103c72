import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from monai_psl.errors import ScanError, UsageError
from monai_psl.io import Destination, find_scan, find_scans, is_written, open_writer, write_nifti
from tests.io.builders import DENOISED, all_files, body, disk_full, process, read_back, series


@pytest.fixture(params=["dicom", "nifti"])
def source(request, tmp_path):
    folder = tmp_path / "in"
    series(folder) if request.param == "dicom" else write_nifti(body(), folder / "ct.nii")
    return folder


def test_equal_names_in_two_folders_give_two_outputs(tmp_path):
    for seed, folder in enumerate("ab"):
        write_nifti(body(seed=seed), tmp_path / "in" / folder / "ct.nii.gz")
    scans = find_scans(tmp_path / "in").scans
    for seed, scan in enumerate(scans):
        np.testing.assert_array_equal(read_back(process(scan, tmp_path / "out")), body(seed=seed))
    assert len(all_files(tmp_path / "out")) == 2
    with pytest.raises(UsageError, match="several scans"):
        process(scans[0], tmp_path / "one.nii.gz")


def test_an_existing_output_is_replaced_only_on_request(source, tmp_path):
    process(source, tmp_path / "out")
    other = replace(DENOISED, level="strength 1")
    with pytest.raises(ScanError, match="--overwrite"):
        process(source, tmp_path / "out", lambda hu: hu + 1, other)
    np.testing.assert_array_equal(read_back(tmp_path / "out"), body())
    process(source, tmp_path / "out", lambda hu: hu + 1, other, overwrite=True)
    np.testing.assert_array_equal(read_back(tmp_path / "out"), body() + 1)


def test_an_input_is_never_overwritten(source, tmp_path):
    (tmp_path / "link").symlink_to(source)
    for out in (source, tmp_path / "link"):
        with pytest.raises(ScanError, match="is an input"):
            process(source, out, lambda hu: hu + 1, overwrite=True)
    np.testing.assert_array_equal(read_back(source), body())


def test_another_scan_under_the_input_is_never_overwritten(tmp_path):
    write_nifti(body(), tmp_path / "ct.nii")
    write_nifti(body(), tmp_path / "sub/ct.nii")
    with pytest.raises(ScanError, match="is an input"):
        process(find_scans(tmp_path).scans[0], tmp_path / "sub", overwrite=True)


def test_an_output_inside_the_input_is_not_taken_again(source):
    process(source, source / "out")
    assert is_written(find_scan(source), Destination(source / "out"), DENOISED)
    process(source, source / "out", overwrite=True)


def test_only_the_same_work_on_the_same_files_counts_as_written(source, tmp_path):
    scan, out = find_scan(source), Destination(tmp_path / "out")
    assert not is_written(scan, out, DENOISED)
    process(scan, out.out)
    assert is_written(scan, out, DENOISED)
    assert not is_written(scan, out, replace(DENOISED, weights_hash="other"))
    assert not is_written(scan, replace(out, overwrite=True), DENOISED)
    with scan.files[0].open("ab") as file:
        file.write(b"\0\0")
    assert not is_written(scan, out, DENOISED)


def test_a_series_that_lacks_a_file_is_finished_by_a_rerun(tmp_path):
    series(tmp_path / "in")
    process(tmp_path / "in", tmp_path / "out")[-1].unlink()
    assert not is_written(find_scan(tmp_path / "in"), Destination(tmp_path / "out"), DENOISED)
    process(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(read_back(tmp_path / "out"), body())


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_interrupt_or_too_few_slices_leave_nothing(source, tmp_path, error):
    scan = find_scan(source)
    with pytest.raises(error), open_writer(scan, Destination(tmp_path / "out/deep"), DENOISED) as writer:
        writer.write(scan.read(0, 2))
        if error is KeyboardInterrupt:
            raise error
    assert not (tmp_path / "out").exists()


def test_an_interrupt_while_files_get_their_names_leaves_no_partial_series(tmp_path, monkeypatch):
    series(tmp_path / "in")
    move = Path.replace

    def interrupted(draft, target):
        if target.name == "0003.dcm":
            raise KeyboardInterrupt
        return move(draft, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        process(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_full_disk_gives_a_message_and_leaves_nothing(source, tmp_path):
    with disk_full(), pytest.raises(ScanError, match="cannot write to"):
        process(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_kill_leaves_no_output_and_a_rerun_cleans_up(tmp_path):
    series(tmp_path / "in")
    script = """
import os, sys
from monai_psl.io import *
scan = find_scan(sys.argv[1])
with open_writer(scan, Destination(sys.argv[2]), Derivation()) as writer:
    writer.write(scan.read(0, 2))
    os.kill(os.getpid(), 9)
"""
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "in", tmp_path / "out"])
    assert killed.returncode == -signal.SIGKILL
    assert not list((tmp_path / "out").rglob("*.dcm")) and not find_scans(tmp_path / "out").skipped
    assert process(tmp_path / "in", tmp_path / "out") == all_files(tmp_path / "out")
