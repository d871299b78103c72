import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from monai_psl.noise import Kernel, make_phantom, measure_noise, simulate_scan
from monai_psl.noise.fills import Clipping, find_fills
from monai_psl.noise.grain import find_grain, resample


def tissue(seed=0, noise_hu=20):
    return np.random.default_rng(seed).normal(30, noise_hu, (2, 96, 96)).round().astype(np.float32)


@given(value=st.sampled_from([-3024, -1024, -1000, 0, 30, 0.5, 3071]), seed=st.integers(0, 99))
def test_a_fill_of_any_value_is_found_to_its_last_pixel(value, seed):
    hu = tissue(seed)
    rows, columns = np.indices(hu.shape[1:])
    outside = np.hypot(rows - 48, columns - 48) > 47
    found = find_fills(np.where(outside, np.float32(value), hu))
    assert found[:, outside].all()
    assert not found[:, ndimage.binary_erosion(~outside, iterations=4)].any()


@pytest.mark.parametrize("noise_hu", [1, 3, 50])
def test_noise_holds_no_fill(noise_hu):
    assert not find_fills(tissue(noise_hu=noise_hu)).any()


def test_the_terraces_of_a_smooth_image_are_no_fill():
    assert not find_fills(np.tile(np.arange(200.0) // 20, (64, 1)), Clipping()).any()


def test_a_rounded_phantom_has_no_noise():
    head = simulate_scan(make_phantom(2, 512, seed=3, region="head"), noise_hu=0).clean
    assert measure_noise(head.round()).level_hu == 0


def test_a_window_is_found_and_a_scanners_floor_is_not():
    assert Clipping.find(tissue().clip(0, 60)) == (0, 60)
    assert Clipping.find((tissue() - 1040).clip(-1024)) == Clipping()
    assert not find_fills((tissue() - 1040).clip(-1024)).any()


@pytest.mark.parametrize(
    "kernel", [Kernel(0.2, steepness=3), *map(Kernel.named, ("soft", "standard", "sharp"))]
)
@pytest.mark.parametrize("noise_hu", [6, 60])
def test_lung_alone_tells_its_noise_from_its_texture(kernel, noise_hu):
    phantom = make_phantom(2, 256, region="chest", seed=3)
    scan = simulate_scan(phantom, noise_hu=noise_hu, kernel=kernel)
    lungs = ndimage.binary_closing((phantom > -950) & (phantom < -600), np.ones((1, 7, 7)))
    lungs = torch.from_numpy(ndimage.binary_opening(lungs, np.ones((1, 9, 9))))
    true_hu = float((scan.noisy - scan.clean)[lungs].std())
    assert 0.7 * true_hu < measure_noise(scan.noisy.where(lungs, -1000)).level_hu < 1.3 * true_hu


@pytest.mark.parametrize(("zoom", "order"), [(1, 3), (2, 1), (4, 3), (8, 3)])
def test_an_enlarged_scan_is_measured_at_its_grain(zoom, order):
    scan = simulate_scan(torch.zeros(1, 96, 96), noise_hu=30)
    enlarged = torch.from_numpy(ndimage.zoom(scan.noisy, (1, zoom, zoom), order=order))
    factor, field = find_grain(enlarged)
    assert factor == pytest.approx(zoom, rel=0.3)
    assert field.level_hu == pytest.approx(float(enlarged.std()), rel=0.12)


@given(rows=st.integers(20, 70), columns=st.integers(20, 70))
def test_resampling_keeps_a_smooth_image_in_place(rows, columns):
    def wave(rows, columns):
        y, x = ((torch.arange(count) + 0.5) / count for count in (rows, columns))
        return 5 + torch.cos(3 * torch.pi * y)[:, None] * torch.cos(2 * torch.pi * x)

    torch.testing.assert_close(
        resample(wave(40, 33), (rows, columns)), wave(rows, columns), atol=1e-4, rtol=0
    )


def test_anatomy_at_a_coarse_scale_is_not_taken_for_noise():
    lung = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 1, (2, 256, 256)), (0, 1, 1))
    vessels = 900 * (lung > 2 * lung.std()) - 870
    hu = torch.from_numpy(vessels + np.random.default_rng(1).normal(0, 4, lung.shape)).float()
    assert find_grain(hu)[0] == 1
