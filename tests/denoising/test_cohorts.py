import csv
import os
import pickle
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import monai_psl
from monai_psl import console
from monai_psl.cli import main
from monai_psl.denoising import LoadedModel, ScansFailed
from monai_psl.errors import PslError, UsageError
from monai_psl.io import find_scan, write_nifti


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch, sharp_scan):
    """in/0.nii to in/3.nii: one small slice each."""
    monkeypatch.chdir(tmp_path)
    for index, hu in enumerate(sharp_scan.noisy[:, None, 16:112, 16:112]):
        write_nifti(hu, f"in/{index}.nii", pixel_mm=0.75)


@pytest.fixture
def streamed(monkeypatch):
    """The labels of the scans that reach the network. A label in `streamed.errors` raises its error."""

    class Log(list):
        errors = {}

    def logged(model, scan, uncertainty=False):
        log.append(scan.label)
        if scan.label in log.errors:
            raise log.errors[scan.label]
        return stream(model, scan, uncertainty)

    log, stream = Log(), LoadedModel.stream
    monkeypatch.setattr(LoadedModel, "stream", logged)
    return log


def denoise(source="in", output="out", **options):
    return monai_psl.denoise(source, output, model="psl", **options)


def table(path="table.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return {Path(row["input"]).name: row for row in csv.DictReader(file)}


def figures(rows):
    return {
        name: (row["output"], row["noise_before_hu"], row["noise_after_hu"]) for name, row in rows.items()
    }


def test_the_table_has_a_row_for_everything_and_agrees_with_the_summary(sharp_dicom):
    shutil.copytree(sharp_dicom, "in/series")
    Path("in/notes.txt").write_text("no scan")
    Path("in/3.nii").write_bytes(Path("in/3.nii").read_bytes()[:999])
    with pytest.raises(ScansFailed) as failure:
        denoise(table="table.csv", dose_gain=2)
    rows = table()
    statuses = {name: row["status"] for name, row in rows.items() if row["status"] != "denoised"}
    assert (len(rows), statuses) == (6, {"3.nii": "failed", "notes.txt": "skipped"})
    assert "damaged" in rows["3.nii"]["message"]
    assert [rows["series"][name] for name in ("output", "series", "slices")] == ["out/series", "1", "4"]
    for result in failure.value.summary.rows:
        row = rows[Path(result.input).name]
        assert row["status"] == result.status
        if result.status == "denoised":
            assert float(row["noise_after_hu"]) == result.noise_after_hu < result.noise_before_hu
            assert (row["model"], row["level"]) == ("psl", "dose gain 2")
            assert row["weights"] == monai_psl.load("psl").weights
            assert Path(row["output"]).exists()


def test_a_reruns_table_is_whole(streamed):
    denoise(table="table.csv")
    first = table()
    streamed.clear()
    assert len(denoise(table="table.csv").done_before) == 4
    assert (figures(table()), streamed) == (figures(first), [])

    for shard in ("0/2", "1/2"):
        denoise(table="table.csv", shard=shard)
    assert (figures(table()), streamed) == (figures(first), [])

    written = Path("out/0.nii").stat().st_mtime_ns
    assert len(denoise(table="other.csv").done_before) == 4
    assert figures(table("other.csv")) == figures(first)
    assert Path("out/0.nii").stat().st_mtime_ns == written


def test_an_interrupted_run_keeps_its_rows_and_those_of_the_run_before(streamed):
    denoise(table="table.csv")
    streamed.errors = {"2.nii": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        denoise(table="table.csv", dose_gain=2, overwrite=True)
    assert [row["level"] for row in table().values()] == ["dose gain 2"] * 2 + ["dose gain 4"] * 2


def test_shards_that_run_at_once_do_each_scan_once_and_share_a_table(streamed):
    Path("in/notes.txt").write_text("no scan")
    with ThreadPoolExecutor(6) as jobs:
        summaries = list(jobs.map(lambda index: denoise(shard=(index, 6), table="table.csv"), range(6)))
    assert sorted(streamed) == sorted(os.listdir("out")) == ["0.nii", "1.nii", "2.nii", "3.nii"]  # noqa: PTH208
    assert sorted(len(summary.done) for summary in summaries) == [0, 0, 1, 1, 1, 1]
    assert len(Path("table.csv").read_text().splitlines()) == 1 + 5
    denoise(shard="0/6", table="table.csv")
    assert len(Path("table.csv").read_text().splitlines()) == 1 + 5


def test_inputs_lists_and_archives_mix_and_a_missing_entry_fails_by_name(capsys):
    with zipfile.ZipFile("site.zip", "w") as archive:
        archive.write("in/3.nii", "3.nii")
    Path("in/list.csv").write_text("Image,Label\n1.nii,2.nii\ngone.nii,\n")
    with pytest.raises(SystemExit, match="1"):
        main(["denoise", "in/0.nii", "site.zip", "--list", "in/list.csv", "-o", "out", "--model", "psl"])
    assert "gone.nii" in capsys.readouterr().err
    assert sorted(path.name for path in Path("out").rglob("*.nii")) == ["0.nii", "1.nii", "3.nii"]


def test_a_list_needs_no_other_input():
    Path("in/list.txt").write_text("1.nii\n")
    assert len(denoise(None, list="in/list.txt").done) == 1
    assert Path("out/1.nii").is_file()


@pytest.mark.parametrize("name", ["=1+1.nii", "@a.nii", "-2.nii", 'Müller, "J".nii'])
def test_names_stay_text_in_a_spreadsheet_and_paths_in_a_script(name):
    Path("in/0.nii").rename(name)
    Path(f"{name}.nii").write_bytes(Path(name).read_bytes()[:999])
    with pytest.raises(ScansFailed):
        denoise([name, f"{name}.nii"], "+out", table="table.csv")
    rows = table()
    assert not any(cell.startswith(tuple("=+-@")) for row in rows.values() for cell in row.values())
    assert Path(rows[name]["input"]).samefile(name)
    assert Path(rows[name]["output"]).is_file()
    assert Path("table.csv").read_bytes().startswith(b"\xef\xbb\xbf") != name.isascii()


def test_a_table_replaces_no_other_file():
    Path("cohort.csv").write_text(cohort := "image\nin/0.nii\n")
    for options in ({}, {"list": "cohort.csv", "overwrite": True}):
        with pytest.raises(UsageError, match="cohort.csv"):
            denoise(table="cohort.csv", **options)
    with pytest.raises(UsageError, match=".csv"):
        denoise(table="in/0.nii", overwrite=True)
    assert Path("cohort.csv").read_text() == cohort
    assert not Path("out").exists()


def test_a_run_that_finds_nothing_still_says_why_in_its_table():
    Path("in/0.nii").write_bytes(Path("in/0.nii").read_bytes()[:999])
    with pytest.raises(PslError, match="no usable"):
        denoise("in/0.nii", table="table.csv")
    assert table()["0.nii"]["status"] == "failed"


def allocation_failure():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**60, dtype=torch.uint8)
    return failure.value


@pytest.mark.parametrize(
    "error", [MemoryError(), allocation_failure(), torch.OutOfMemoryError("CUDA out of memory")]
)
def test_a_scan_that_exhausts_memory_fails_alone(streamed, error):
    streamed.errors = {"1.nii": error}
    with pytest.raises(ScansFailed, match="1.nii: out of memory"):
        denoise()
    assert sorted(path.name for path in Path("out").iterdir()) == ["0.nii", "2.nii", "3.nii"]


@pytest.mark.parametrize("level", [{"noise_hu": 500}, {"strength": 0}, {"dose_gain": 1}, {"strength": 1e-6}])
def test_a_scan_that_comes_back_unchanged_is_written_but_not_called_denoised(level, capsys):
    summary = denoise("in/0.nii", **level)
    assert (summary.done, summary.unchanged) == (["0.nii"], ["0.nii"])
    assert "0 scans denoised, 1 unchanged" in capsys.readouterr().err
    np.testing.assert_array_equal(
        find_scan("out", include_own_output=True).read(), find_scan("in/0.nii").read()
    )


def test_the_noise_is_printed_with_advice_only_where_much_is_left(capsys):
    (row,) = denoise("in/0.nii", dose_gain=1.5).rows
    printed = capsys.readouterr().err
    assert (
        f"{row.noise_before_hu:.1f} HU before, {row.noise_after_hu:.1f} HU after (dose gain 1.5)" in printed
    )
    assert "--noise" in printed
    denoise("in/0.nii", strength=1, overwrite=True)
    assert "--noise" not in capsys.readouterr().err


def test_escape_codes_in_names_never_reach_the_terminal(capsys):
    for suffix, content in (
        ("nii", Path("in/0.nii").read_bytes()),
        ("nii.gz", b"damaged"),
        ("txt", b"no scan"),
    ):
        Path(f"in/\x1b[2J.{suffix}").write_bytes(content)
    with pytest.raises(SystemExit):
        main(["denoise", "in", "-o", "out\x1b[2J", "--model", "psl"])
    printed = capsys.readouterr().err
    assert "[2J.nii" in printed
    assert "\x1b" not in printed


def test_a_log_shows_progress_while_finding(monkeypatch, capsys):
    monkeypatch.setattr(console, "_FIRST_LINE_S", 1e-9)
    denoise()
    assert capsys.readouterr().err.startswith("Finding")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": "2/2"}, "shard"),
        ({"tabel": "t.csv"}, "'table'"),
        ({"dose_gain": 4, "strength": 1}, "one level"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        denoise(**options)


def test_an_unforeseen_error_fails_one_scan_and_the_failure_crosses_processes(streamed):
    streamed.errors = {"1.nii": IndexError("out of range")}
    with pytest.raises(ScansFailed) as raised:
        denoise()
    summary = pickle.loads(pickle.dumps(raised.value)).summary
    assert summary.failed == {"1.nii": "an unexpected IndexError: out of range"}
    assert len(summary.done) == 3


def test_a_search_that_finds_nothing_keeps_the_table():
    denoise(table="table.csv")
    before = table()
    Path("unmounted").mkdir()
    with pytest.raises(PslError, match="no usable"):
        denoise("unmounted", table="table.csv")
    assert table() == before


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["denoise", "", "-o", "out"], 2, "path is empty"),
        (["denoise", "in", "-o", ""], 2, "path is empty"),
        (["evaluate", "in", "", "-o", "out"], 2, "path is empty"),
        (["denoise", "in", "-o", "cohort.csv"], 2, "is a file"),
        (["denoise", "cohort.csv", "-o", "out"], 1, "with --list"),
    ],
)
def test_a_path_in_the_wrong_place_gets_one_message_and_nothing_is_written(arguments, status, words, capsys):
    Path("cohort.csv").write_text("image\nin/0.nii\n")
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == status
    assert words in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"in", "cohort.csv"}


def test_a_model_is_found_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(monai_psl.load("psl").folder, "model")
    assert monai_psl.load("~/model").folder == tmp_path / "model"
