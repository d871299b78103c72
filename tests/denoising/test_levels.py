import numpy as np
import pytest
import torch

import monai_psl
from monai_psl.io import ArrayScan
from monai_psl.noise import Kernel, simulate_scan
from monai_psl.noise.spectrum import polar_frequencies

SPACING_MM = (3.0, 0.75, 0.75)


def water(kernel="soft", noise_hu=30):
    return 40 + simulate_scan(torch.zeros(3, 128, 128), noise_hu=noise_hu, kernel=Kernel.named(kernel)).noisy


def mean_frequency(noise):
    radius, _ = polar_frequencies(*noise.shape[1:])
    per_ring = torch.fft.rfft2(noise).abs().square().mean(0) * (radius > 0) * (radius < 0.5) / (radius + 1e-9)
    return float((per_ring * radius).sum() / per_ring.sum())


@pytest.mark.parametrize(
    ("model", "kernel", "noise_hu", "dose_gain"),
    [
        ("cpsl", "soft", 3, None),
        ("cpsl", "soft", 30, 9),
        ("cpsl", "sharp", 150, 2),
        ("hybrid", "standard", 30, None),
        ("psl", "ramp", 60, None),
    ],
)
def test_the_noise_left_is_that_of_the_dose_gain(model, kernel, noise_hu, dose_gain):
    noisy = water(kernel, noise_hu)
    denoised = monai_psl.denoise(noisy, model=model, dose_gain=dose_gain, spacing_mm=SPACING_MM)
    assert noisy.std() / denoised.std() == pytest.approx((dose_gain or 4) ** 0.5, rel=0.1)


def test_the_default_keeps_the_texture():
    noisy = water("standard", 12)
    assert mean_frequency(monai_psl.denoise(noisy, spacing_mm=SPACING_MM)) > 0.78 * mean_frequency(noisy)


@pytest.mark.parametrize(("kernel", "noise_hu"), [("soft", 25), ("sharp", 60)])
def test_different_scans_come_to_one_noise_level_and_say_so(kernel, noise_hu):
    noisy = water(kernel, noise_hu)
    (slab,) = monai_psl.load(noise_hu=18).stream(ArrayScan(noisy, pixel_mm=0.75, positions_mm=[0, 3, 6]))
    assert slab.image.std() == pytest.approx(18, rel=0.1)
    np.testing.assert_allclose(slab.noise_before_hu, noisy.std(), rtol=0.1)
    np.testing.assert_allclose(slab.noise_after_hu, slab.image.std(), rtol=0.1)


@pytest.mark.parametrize("level", [{"noise_hu": 35}, {"dose_gain": 1}])
def test_a_level_that_is_met_changes_nothing(level):
    noisy = water()
    assert torch.equal(monai_psl.denoise(noisy, **level), noisy)


def test_a_level_out_of_reach_gives_the_most_and_says_so():
    noisy = water()
    with pytest.warns(UserWarning, match="cannot reach dose gain 10000"):
        denoised = monai_psl.denoise(noisy, dose_gain=10_000)
    assert denoised.std() < 1.05 * monai_psl.denoise(noisy, strength=1).std()
