"""The default model, with its shipped weights."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import monai_psl
from monai_psl.noise import Kernel, make_phantom, measure_noise, simulate_scan

THIN_MM = (1, 0.75, 0.75)


@pytest.fixture(scope="module")
def network():
    return monai_psl.load("cpsl", device="cpu").network


@pytest.fixture(scope="module")
def thin_scan():
    phantom = make_phantom(7, 192, seed=5, step_mm=1, thickness_mm=1.5)
    return simulate_scan(phantom, noise_hu=40, overlap=1 / 3, seed=5)


@pytest.fixture(scope="module")
def water():
    return simulate_scan(torch.zeros(7, 128, 128), noise_hu=30, overlap=1 / 3, seed=2).noisy


def gain_db(scan, denoised):
    before, after = (
        (each - scan.clean)[scan.clean > -500].square().mean() for each in (scan.noisy, denoised)
    )
    return float(10 * torch.log10(before / after))


def distance_px(size=128, every=32):
    """From the nearest point of a grid."""
    offsets = torch.arange(size) % every - every / 2
    return torch.hypot(offsets[:, None], offsets)


def response(scan, added, **level):
    plain, marked = (monai_psl.denoise(scan + each, spacing_mm=THIN_MM, **level) for each in (0, added))
    return marked - plain


@given(rows=st.integers(1, 50), columns=st.integers(1, 50), slices=st.sampled_from([1, 5]))
def test_any_size_comes_back_with_a_variance(network, rows, columns, slices):
    pred = network(20 * torch.randn(1, slices, rows, columns, generator=torch.Generator().manual_seed(0)))
    assert pred.shape == (1, 3, rows, columns)
    assert pred.isfinite().all()
    assert (pred[:, 1] >= 0).all()


def test_stand_ins_for_neighbours_equal_no_neighbours(network, thin_scan):
    image = thin_scan.noisy[None, :1]
    maps = measure_noise(image[0]).maps()
    assert torch.allclose(network(image.expand(-1, 5, -1, -1), maps), network(image, maps), atol=0.01)


def test_working_in_place_without_gradients_changes_nothing(network, thin_scan):
    image = thin_scan.noisy[None, :5].clone()
    with torch.no_grad():
        in_place = network(image)
    assert torch.equal(image[0], thin_scan.noisy[:5])
    torch.testing.assert_close(in_place, network(image), atol=0.01, rtol=1e-4)


def test_reduced_precision_leaves_hu_in_place(network, thin_scan):
    image = thin_scan.noisy[None, 1:6, 64:128, 64:128]
    with torch.autocast("cpu", torch.bfloat16):
        reduced = network(image)
    assert (reduced - network(image))[:, 0].square().mean().sqrt() < 1


def test_it_behaves_the_same_at_any_level_of_noise(water):
    loud, quiet = (
        by * (monai_psl.denoise(40 + water / by, strength=1, spacing_mm=THIN_MM) - 40) for by in (1, 10)
    )
    assert (loud - quiet).std() < 0.3


@pytest.mark.parametrize("kernel", ["soft", "sharp"])
def test_it_removes_noise_and_keeps_the_mean(kernel):
    scan = simulate_scan(make_phantom(1, 256, seed=4), noise_hu=40, kernel=Kernel.named(kernel))
    denoised = monai_psl.denoise(scan.noisy, strength=1)
    assert gain_db(scan, denoised) > 5
    assert (denoised - scan.noisy)[scan.clean > -200].mean().abs() < 0.7


def test_near_slices_help(thin_scan):
    near, far = (
        monai_psl.denoise(thin_scan.noisy, strength=1, spacing_mm=(mm, 0.75, 0.75)) for mm in (1, 30)
    )
    assert gain_db(thin_scan, near) > gain_db(thin_scan, far) + 1


@pytest.mark.parametrize(("level", "least"), [({}, 0.8), ({"strength": 1}, 0.6)])
def test_a_speck_keeps_its_peak_and_stays_in_its_slice(water, level, least):
    specks = torch.zeros_like(water)
    specks[3] = 180 * torch.exp2(-((2 * distance_px() / 1.7) ** 2))
    shown = response(water, specks, **level)[:, distance_px() == 0].mean(1) / 180
    assert shown[3] > least
    assert shown[[2, 4]].abs().max() < 0.15


def test_a_faint_lesion_keeps_its_contrast_and_stays_in_its_slices(water):
    discs = distance_px() < 4 / 0.75
    lesions = torch.zeros_like(water)
    lesions[2:5, discs] = -25
    shown = response(water, lesions)[:, discs].mean(1) / -25
    assert shown[2:5].mean() > 0.8
    assert shown[[1, 5]].max() < 0.15


@pytest.mark.parametrize("level", [{}, {"strength": 1}])
def test_the_uncertainty_is_the_size_of_the_error(thin_scan, level):
    denoised, sigma_hu = monai_psl.denoise(thin_scan.noisy, spacing_mm=THIN_MM, uncertainty=True, **level)
    standardised = ((denoised - thin_scan.clean) / sigma_hu)[thin_scan.clean > -500]
    assert standardised.square().mean().sqrt() == pytest.approx(1, abs=0.2)


def test_a_noise_free_image_comes_back_unchanged(thin_scan):
    with pytest.warns(UserWarning, match="no noise"):
        assert torch.equal(monai_psl.denoise(thin_scan.clean), thin_scan.clean)
