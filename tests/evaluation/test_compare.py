import json
import sys

import mlflow
import numpy as np
import pytest
import torch
from PIL import Image

import monai_psl
from monai_psl.errors import PslError
from monai_psl.evaluation import compute_isnr, methods
from monai_psl.evaluation.baselines import TOTAL_VARIATION
from monai_psl.evaluation.compare import EXPERIMENT
from monai_psl.evaluation.noise2void import BlindSpotd, BlindSpotLoss
from monai_psl.io import ArrayScan, write_nifti


def test_compare_gives_a_table_a_figure_and_comparable_runs(pair, status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    for image, name in zip(pair, ("full.nii", "Doe Jane.nii"), strict=True):
        write_nifti(image, name)
    options = ("--reference", "full.nii", "--methods", "psl", "guided", "--slices", 2)
    assert status("compare", "Doe Jane.nii", "-o", "out", *options) == 0

    assert capsys.readouterr().out == (tmp_path / "out/comparison.md").read_text("utf-8")
    assert Image.open("out/comparison.png").width > 1000
    rows = {
        row["method"]: row for row in json.loads((tmp_path / "out/comparison.json").read_text())["methods"]
    }
    assert list(rows) == ["Input", "psl", "Guided filter"]
    assert rows["Guided filter"]["rmse_hu"] < rows["Input"]["rmse_hu"]
    assert rows["psl"]["ms_per_slice"] > 0

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])
    assert {run.info.run_name: run.data.metrics["psnr_db"] for run in runs} == {
        name: row["psnr_db"] for name, row in rows.items()
    }
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert b"Doe Jane" not in (tmp_path / "mlflow.db").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        ("--methods", "bm3d"),
        ("--methods", "tv", "tv"),
        ("--slices", 0),
        ("--dose-gain", 0.5),
        ("--noise", 9, 9),
        ("--methods", "tv", "--noise", 9),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(status, tmp_path, options, capsys):
    assert status("compare", tmp_path, "-o", tmp_path / "out", *options) == 2
    assert "Running" not in capsys.readouterr().err


def test_a_filter_tunes_itself_on_measured_noise_and_keeps_padding(pair):
    clean, noisy = pair[0][:1], pair[1][:1].copy()
    noisy[:, :20] = np.nan
    denoised = methods.filter_method(TOTAL_VARIATION, noisy, None, (-160, 240)).denoise(ArrayScan(noisy))
    assert np.array_equal(np.isnan(denoised), np.isnan(noisy))
    assert compute_isnr(denoised, clean, noisy) > 2


def test_noise2void_never_sees_a_pixel_that_it_is_scored_on():
    torch.manual_seed(0)
    image = torch.arange(2 * 32 * 32.0).view(2, 1, 32, 32)
    valid = (image % 2).float()
    batch = BlindSpotd(share=0.2)({"image": image, "valid": valid})
    scored = batch["label"][:, 1:] > 0
    assert 0.05 < scored.float().mean() < 0.15 and valid[scored].all()
    assert (batch["image"] != image)[scored].all()
    assert BlindSpotLoss()(image + torch.where(scored, 3.0, 50.0), batch["label"]) == pytest.approx(3)


def test_noise2void_trains_on_our_trainer_and_removes_white_noise():
    clean = np.full((2, 97, 131), 40, np.float32)
    noisy = clean + np.random.default_rng(0).normal(0, 30, clean.shape).astype(np.float32)
    scan = ArrayScan(noisy, positions_mm=[0, 30])
    assert compute_isnr(methods.noise2void_method([scan], iterations=20).denoise(scan), clean, noisy) > 6


def test_levels_of_one_model_leave_less_and_less_noise(pair, status, tmp_path):
    write_nifti(pair[1], tmp_path / "scan.nii")
    options = ("--dose-gain", 2, 9, "--strength", 0, "--slices", 2, "--no-mlflow")
    assert status("compare", tmp_path / "scan.nii", "-o", tmp_path, *options) == 0
    rows = json.loads((tmp_path / "comparison.json").read_text())["methods"]
    assert [row["method"] for row in rows[1:]] == [
        "cpsl, dose gain 2",
        "cpsl, dose gain 9",
        "cpsl, strength 0",
    ]
    before, two, nine, none = (row["noise_hu"] for row in rows)
    assert none == before > two > nine


def test_a_baseline_without_its_library_names_the_extra(pair, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cv2.ximgproc", None)
    monkeypatch.setattr("monai_psl.evaluation.compare.METHODS", ("psl", "guided"))
    scan = write_nifti(pair[1][:1], tmp_path / "scan.nii")
    with pytest.raises(PslError, match=r"monai-psl\[baselines\]"):
        monai_psl.compare(scan, methods="guided")
    assert [row["method"] for row in monai_psl.compare(scan, mlflow=False)] == ["Input", "psl"]
    assert "Left out guided" in capsys.readouterr().err
