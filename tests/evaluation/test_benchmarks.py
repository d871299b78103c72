import emphysema
import hotelling
import levels
import numpy as np
import pytest
import torch
from scipy import stats
from water_phantom import PIXEL_MM, discs

import monai_psl
from monai_psl.io import find_scan, write_nifti
from monai_psl.noise import make_phantom, simulate_scan


def test_laguerre_gauss_channels_are_orthogonal():
    channels = hotelling.laguerre_gauss(5.0)
    channels = (channels - channels[:, :1, :1]).reshape(hotelling.CHANNELS, -1)
    assert channels @ channels.T == pytest.approx(5.0**2 / 2 * np.eye(hotelling.CHANNELS), abs=0.05)


def test_in_white_noise_the_observer_is_nearly_ideal_and_a_loss_of_contrast_shows(monkeypatch):
    monkeypatch.setattr(hotelling, "BOOTSTRAP_DRAWS", 100)
    signals = [hu * discs([at], mm / 2 / PIXEL_MM) for (mm, hu), at in hotelling.DISCS.items()]
    signal = hotelling.responses(sum(signals))
    generator = torch.Generator().manual_seed(0)
    noise = hotelling.responses(30 * torch.randn(400, 200, 200, generator=generator)).reshape(4, 2, 200, -1)
    full, faded = (
        hotelling.auc_and_resamples(noise + np.stack([k * signal, 0 * signal], 1)) for k in (1, 0.7)
    )
    ideal = [stats.norm.cdf(one.norm() / 30 / np.sqrt(2)) for one in signals]
    assert full[0] == pytest.approx(ideal, abs=0.07)
    assert all("falls" in hotelling._change(*areas) for areas in zip(faded.T, full.T, strict=True))


def test_one_noise_level_narrows_the_emphysema_score_over_doses(tmp_path):
    chest = make_phantom(2, 192, seed=1, pixel_mm=1.4, region="chest")
    chest[chest < -750] = chest[chest < -750].clamp(max=-915)
    write_nifti(simulate_scan(chest, pixel_mm=1.4, noise_hu=25).noisy, tmp_path / "chest.nii", pixel_mm=1.4)
    table = emphysema.table([tmp_path], monai_psl.load(noise_hu=20))
    before, after = map(float, table.strip(" |\n").split("|")[-1].split("→"))
    assert before > 10 and after < before / 2


def test_the_noise_left_on_anatomy_is_what_the_dose_gain_asks(tmp_path):
    abdomen = simulate_scan(make_phantom(2, 192, seed=1, pixel_mm=1.4), pixel_mm=0.8, noise_hu=25).noisy
    row = levels.row(find_scan(write_nifti(abdomen, tmp_path / "abdomen.nii")), monai_psl.load())
    assert float(row["Soft tissue, gain 4"]) == pytest.approx(1, abs=0.1)
