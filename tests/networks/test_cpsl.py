import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import monai_psl
from monai_psl.noise import Kernel, make_phantom, measure_noise, simulate_scan


@pytest.fixture(scope="module")
def shipped():
    return monai_psl.load("cpsl", device="cpu").network


@pytest.fixture(scope="module")
def thin_scan():
    phantom = make_phantom(7, 192, seed=5, step_mm=1, thickness_mm=1.5)
    return simulate_scan(phantom, noise_hu=40, overlap=1 / 3, seed=5)


def gain_db(scan, denoised):
    body = scan.clean > -500
    return float(
        10
        * torch.log10(
            (scan.noisy - scan.clean)[body].square().mean() / (denoised - scan.clean)[body].square().mean()
        )
    )


@given(rows=st.integers(1, 50), columns=st.integers(1, 50), slices=st.sampled_from([1, 5]))
def test_any_size_comes_back_with_a_variance(shipped, rows, columns, slices):
    image = 20 * torch.randn(1, slices, rows, columns, generator=torch.Generator().manual_seed(0))
    pred = shipped(image)
    assert pred.shape == (1, 2, rows, columns)
    assert pred.isfinite().all()
    assert (pred[:, 1] >= 0).all()


def test_stand_ins_for_neighbours_equal_no_neighbours(shipped, thin_scan):
    image = thin_scan.noisy[None, :1]
    maps = measure_noise(image[0]).maps()
    assert torch.allclose(shipped(image.expand(-1, 5, -1, -1), maps), shipped(image, maps), atol=0.01)


def test_reduced_precision_leaves_hu_in_place(shipped, thin_scan):
    image = thin_scan.noisy[None, 1:6, 64:128, 64:128]
    with torch.autocast("cpu", torch.bfloat16):
        reduced = shipped(image)
    assert (reduced - shipped(image))[:, 0].square().mean().sqrt() < 1


@pytest.mark.parametrize("kernel", ["soft", "sharp"])
def test_the_shipped_model_removes_noise_and_keeps_the_mean(kernel):
    scan = simulate_scan(make_phantom(1, 256, seed=4), noise_hu=40, kernel=Kernel.named(kernel))
    denoised = monai_psl.denoise(scan.noisy, spacing_mm=(30, 0.75, 0.75))
    assert gain_db(scan, denoised) > 5
    assert (denoised - scan.noisy)[scan.clean > -200].mean().abs() < 0.5


def test_near_slices_help(thin_scan):
    near, far = (monai_psl.denoise(thin_scan.noisy, spacing_mm=(step, 0.75, 0.75)) for step in (1, 30))
    assert gain_db(thin_scan, near) > gain_db(thin_scan, far) + 0.7


def test_a_lesion_keeps_its_contrast_and_stays_in_its_slices(thin_scan):
    rows, columns = torch.meshgrid(torch.arange(192), torch.arange(192), indexing="ij")
    disc = torch.hypot(rows - 90.0, columns - 70.0) < 4 / 0.75
    lesion = torch.zeros_like(thin_scan.noisy)
    lesion[2:5, disc] = -25
    plain, marked = (
        monai_psl.denoise(thin_scan.noisy + added, spacing_mm=(1, 0.75, 0.75)) for added in (0, lesion)
    )
    shown = (marked - plain)[:, disc].mean(1) / -25
    assert shown[2:5].mean() > 0.8
    assert shown[[1, 5]].max() < 0.15


def test_the_uncertainty_is_the_size_of_the_error(thin_scan):
    denoised, sigma_hu = monai_psl.denoise(thin_scan.noisy, spacing_mm=(1, 0.75, 0.75), uncertainty=True)
    standardised = ((denoised - thin_scan.clean) / sigma_hu)[thin_scan.clean > -500]
    assert standardised.square().mean().sqrt() == pytest.approx(1, abs=0.2)


def test_a_noise_free_image_comes_back_unchanged(thin_scan):
    with pytest.warns(UserWarning, match="no noise"):
        assert torch.equal(monai_psl.denoise(thin_scan.clean), thin_scan.clean)


def test_a_constant_region_in_a_noisy_scan_gets_no_pattern(shipped):
    image = 200 * torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    image[..., :48] = -1024
    assert (shipped(image)[0, 0, :, :32] == -1024).all()


def test_only_the_default_strength_limits_the_texture():
    noisy = simulate_scan(torch.zeros(1, 128, 128), noise_hu=300, kernel=Kernel.named("sharp")).noisy
    default = monai_psl.load("cpsl").spec.strength
    assert monai_psl.denoise(noisy).std() < 0.9 * monai_psl.denoise(noisy, strength=default).std()
