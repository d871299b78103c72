import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from skimage.data import shepp_logan_phantom

import monai_psl
from monai_psl.errors import PslError, UsageError
from monai_psl.evaluation import compute_isnr
from monai_psl.io import ArrayScan
from monai_psl.losses import TeachingLoss
from monai_psl.networks import PaperHybridFilter
from monai_psl.noise import make_phantom, simulate_scan
from monai_psl.transforms import RandQuantumNoise

QUIET = {"model": "hybrid", "mlflow": False, "quiet": True, "device": "cpu"}


@pytest.fixture(scope="module")
def scan():
    clean, noisy = simulate_scan(make_phantom(2, 256, seed=3, pixel_mm=0.9), pixel_mm=0.9, noise_hu=35)
    return clean.numpy(), noisy.numpy()


@pytest.fixture(scope="module")
def paper_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "model"
    return monai_psl.train(None, folder, overlays=["hybrid_paper"], iterations=300, **QUIET)


def test_the_shipped_model_removes_ct_noise_without_a_shift(scan):
    clean, noisy = scan
    denoised = monai_psl.denoise(noisy, model="hybrid", strength=1)
    assert compute_isnr(denoised, clean, noisy) > 4
    assert abs((denoised - noisy).mean()) < 0.2


def test_a_changed_bank_learns_from_a_noisy_scan_alone(scan, tmp_path):
    clean, noisy = scan
    bank = {
        "bilaterals": [{"sigma_px": 1, "sigma_range": 0.3}, {"sigma_px": 2, "sigma_range": 3}],
        "lines": [],
    }
    options = {"model_changes": {"network_args": bank}, "from_scratch": True, **QUIET}
    model = monai_psl.load(monai_psl.train([ArrayScan(noisy)], tmp_path / "model", iterations=60, **options))
    assert len(model.network.names) == 3
    assert compute_isnr(model(noisy), clean, noisy) > 2.5


def test_any_filter_joins_the_bank_from_a_config_and_marks_the_model_as_code(scan, tmp_path):
    extra = [{"_target_": "monai.networks.layers.GaussianFilter", "spatial_dims": 2, "sigma": 1.0}]
    overlay = tmp_path / "extra.yaml"
    overlay.write_text(
        yaml.safe_dump({"from_scratch": True, "model_changes": {"network_args": {"extra": extra}}})
    )
    options = {"overlays": [overlay], "iterations": 2, **QUIET}
    folder = monai_psl.train([ArrayScan(scan[1])], tmp_path / "model", **options)
    weights = torch.load(folder / "models" / "model.pt")
    assert len(weights["neural_filter.output.bias"]) == len(monai_psl.load("hybrid").network.bank.names) + 1
    with pytest.raises(PslError, match="user-written"):
        monai_psl.load(folder)


def test_the_overlay_builds_the_papers_bank(paper_model):
    assert monai_psl.load(paper_model).network.bank.names == PaperHybridFilter().bank.names


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_the_papers_model_denoises_8_bit_files_as_it_does_arrays(paper_model, tmp_path, suffix):
    clean = 255 * shepp_logan_phantom()[::3, ::4]
    noisy = RandQuantumNoise().set_random_state(0)(clean).round().clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(tmp_path / f"image{suffix}")
    monai_psl.denoise(tmp_path / f"image{suffix}", tmp_path / "out", model=paper_model, quiet=True)
    written = np.asarray(Image.open(tmp_path / "out" / f"image{suffix}"))
    assert written.dtype == np.uint8
    np.testing.assert_allclose(written, monai_psl.denoise(noisy, model=paper_model).clip(0, 255), atol=0.51)
    assert compute_isnr(written.astype(float), clean, noisy.astype(float)) > 1.5


def test_the_papers_recipe_refuses_scans_that_it_would_ignore(tmp_path):
    with pytest.raises(UsageError, match="synthetic"):
        monai_psl.train(tmp_path, tmp_path / "model", overlays=["hybrid_paper"], **QUIET)


def test_each_edge_enhancer_is_scored_on_its_own_scale_and_the_fusion_on_the_first():
    pred, label = torch.zeros(3, 4, 2, 2, requires_grad=True), torch.full((3, 2, 2, 2), 51.0)
    loss = TeachingLoss()(pred, label)
    loss.backward()
    assert loss.item() == pytest.approx(4 * 0.2**2)
    assert pred.grad.flatten(2).any(2).nonzero().tolist() == [[0, 0], [0, 1], [1, 2], [2, 3]]
