import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from monai_psl.errors import ScanError, UsageError
from monai_psl.io import Destination, find_scan, find_scans, is_written, open_writer, staged, write_nifti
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


def test_another_patients_file_of_the_same_name_size_and_time_is_not_already_written(tmp_path):
    for seed, patient in enumerate("ab"):
        os.utime(write_nifti(body(seed=seed), tmp_path / patient / "ct.nii"), (1, 1))
    process(tmp_path / "a", tmp_path / "out")
    assert not is_written(find_scan(tmp_path / "b"), Destination(tmp_path / "out"), DENOISED)
    with pytest.raises(ScanError, match="another source"):
        process(tmp_path / "b", tmp_path / "out")


def test_a_copy_on_another_machine_is_already_written_but_not_at_another_scale(source, tmp_path):
    process(source, tmp_path / "out", durable=True)
    copy, out = (
        shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy),
        Destination(tmp_path / "out"),
    )
    assert is_written(find_scan(copy), out, replace(DENOISED, arithmetic="float32 on cuda"))
    assert not is_written(find_scan(copy, scale=(1, 5)), out, DENOISED)


@pytest.mark.parametrize("name", ["dicom", "ct.nii", "ct.nii.gz"])
def test_an_output_that_was_cut_short_is_not_already_written(tmp_path, name):
    series(tmp_path / name) if name == "dicom" else write_nifti(body(), tmp_path / name)
    output = process(tmp_path / name, tmp_path / "out")[-1]
    output.write_bytes(output.read_bytes()[:-100])
    assert not is_written(find_scan(tmp_path / name), Destination(tmp_path / "out"), DENOISED)


@pytest.mark.parametrize("event", ["longer header", "same size and time", "removed"])
@pytest.mark.parametrize("has_begun", [False, True])
def test_a_file_that_changes_after_it_was_found_fails_by_name(source, tmp_path, event, has_begun):
    scan = find_scan(source)
    path = scan.files[-1]
    content, state = path.read_bytes(), path.stat()

    def change_file(hu):
        if event == "removed":
            path.unlink(missing_ok=True)
        while path.exists() and path.stat().st_ctime_ns == state.st_ctime_ns:  # the clock ticks slowly
            path.write_bytes(bytes(6) + content if event == "longer header" else content[:-2] + b"\1\1")
            os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
        return hu

    if not has_begun:
        change_file(None)
    with pytest.raises(ScanError, match=f"{path.name} (changed|was moved or removed) during"):
        process(scan, tmp_path / "out", change_file)
    assert not (tmp_path / "out").exists()


def test_a_second_run_into_one_folder_leaves_the_first_to_finish(source, tmp_path):
    def run_again(hu):
        process(source, tmp_path / "out")
        return hu

    outputs = process(source, tmp_path / "out", run_again)
    assert sorted((tmp_path / "out").iterdir()) == outputs
    np.testing.assert_array_equal(read_back(outputs), body())


def test_a_run_never_replaces_other_work_that_appeared_meanwhile(source, tmp_path):
    def run_other(hu):
        process(source, tmp_path / "out", lambda hu: hu + 1, replace(DENOISED, level="strength 1"))
        return hu

    with pytest.raises(ScanError, match="--overwrite"):
        process(source, tmp_path / "out", run_other)
    np.testing.assert_array_equal(read_back(tmp_path / "out"), body() + 1)


def test_writers_that_race_for_the_same_files_all_finish_and_never_mix(tmp_path):
    targets = [tmp_path / "a/b" / name for name in "xyz"]

    def write(run):
        def check_unmixed():
            assert len({path.read_text() for path in targets if path.exists()}) <= 1
            return targets

        with staged(targets, outdated=check_unmixed) as drafts:
            for draft in drafts:
                draft.write_text(str(run))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(200)))
    assert sorted(targets[0].parent.iterdir()) == targets


@pytest.mark.parametrize(("age_s", "is_left"), [(60, True), (7200, False)])
def test_another_hosts_draft_is_removed_only_when_old(tmp_path, age_s, is_left):
    with staged([tmp_path / "x"]) as (draft,):
        draft.touch()
        foreign = shutil.copytree(draft.parent, draft.parent.with_name("foreign"))
        (foreign / "owner").write_text("another host")
    for path in (*foreign.iterdir(), foreign):
        os.utime(path, (time.time() - age_s,) * 2)
    with staged([tmp_path / "x"], replace=False) as (draft,):
        draft.write_text("late")
        assert draft.parent.stat().st_mode == foreign.parent.stat().st_mode  # not private, as with mkdtemp
    assert foreign.exists() == is_left and (tmp_path / "x").read_text() == ""


@pytest.mark.parametrize("format", [None, "nifti"])
def test_no_two_scans_share_an_output_in_any_format(tmp_path, format):
    folder = tmp_path / "in"
    for name in ("ct", "ct.nii.gz", "ct_uncertainty.nii.gz", "series-1", "series-1.nii.gz", "ct.mhd.nii.gz"):
        write_nifti(body(), folder / name)
    series(folder)
    body().tofile(folder / "voxels")
    (folder / "ct.nhdr").write_text(
        "NRRD0004\ntype: float\nsizes: 32 24 4\nspacings: 1 1 1\nencoding: raw\ndata file: voxels\n"
    )
    (folder / "ct.mhd").write_text(
        "NDims = 3\nDimSize = 32 24 4\nElementSpacing = 1 1 1\n"
        "ElementType = MET_FLOAT\nElementDataFile = voxels\n"
    )
    if format is None:
        series(folder / "uneven", ImagePositionPatient=lambda index: [0, 0, index**2])
        series(folder / "uneven/uncertainty")
    scans, works = find_scans(folder).scans, (DENOISED, replace(DENOISED, kind="uncertainty"))
    outputs = [
        path
        for scan in scans
        for work in works
        for path in process(scan, tmp_path / "out", derivation=work, format=format, overwrite=True)
    ]
    assert sorted(outputs) == all_files(tmp_path / "out") and len({scan.label for scan in scans}) == len(
        scans
    )
    assert all(is_written(scan, Destination(tmp_path / "out", format), DENOISED) for scan in scans)


def test_a_tilde_is_the_home_folder(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert process(find_scan("~/in"), "~/out") == all_files(tmp_path / "out")


@pytest.mark.parametrize("slices", [1, 2])
def test_replacing_a_longer_series_leaves_none_of_its_slices_and_nothing_else_goes(tmp_path, slices):
    out = tmp_path / "out"
    process(series(tmp_path / "first", body(4)), out)
    (other,) = process(series(tmp_path / "other", body(1, seed=2)), out / "other.dcm")
    (out / "notes.txt").write_text("mine")
    written = process(series(tmp_path / "second", body(slices, seed=1)), out, overwrite=True)
    assert all_files(out) == sorted([*written, other, out / "notes.txt"])
