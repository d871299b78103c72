import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from monai_psl.noise import Kernel, make_phantom, measure_noise, neighbour_indices, simulate_scan


def adjacent_correlation(noise):
    products = (noise[:, 1:] * noise[:, :-1]).mean() + (noise[..., 1:] * noise[..., :-1]).mean()
    return float(products / 2 / noise.square().mean())


def median_ratio_in_body(field, scan):
    true_hu = functional.avg_pool2d((scan.noisy - scan.clean).square(), 16).sqrt()
    return float((field.sigma_hu / true_hu)[functional.avg_pool2d(scan.clean, 16) > -500].median())


@pytest.mark.parametrize(
    ("region", "kernel", "pixel_mm", "noise_hu"),
    [
        ("abdomen", "soft", 0.8, 25),
        ("chest", "sharp", 0.8, 80),
        ("head", "standard", 0.5, 6),
        ("abdomen", "ramp", 0.8, 50),
    ],
)
def test_one_slice_gives_the_level_and_correlation(region, kernel, pixel_mm, noise_hu):
    phantom = make_phantom(1, 320, region=region, pixel_mm=pixel_mm, seed=2)
    scan = simulate_scan(phantom, pixel_mm=pixel_mm, noise_hu=noise_hu, kernel=Kernel.named(kernel))
    field = measure_noise(scan.noisy.clamp(min=-1024))
    assert median_ratio_in_body(field, scan) == pytest.approx(1, abs=0.12)
    assert field.pixel_correlation == pytest.approx(adjacent_correlation(scan.noisy - scan.clean), abs=0.1)
    assert measure_noise(scan.clean).level_hu == 0


@pytest.mark.parametrize("overlap", [0, 0.5, 0.7])
def test_overlapping_slices_are_found_to_share_noise(overlap):
    noisy = simulate_scan(make_phantom(4, 160), overlap=overlap, noise_hu=40).noisy
    assert measure_noise(noisy, [0, 1, 2, 3]).slice_correlation == pytest.approx(overlap, abs=0.1)
    assert measure_noise(noisy, [0, 30, 60, 90]).slice_correlation == 0


def test_horizontal_streaks_have_their_direction():
    white = torch.randn(1, 1, 128, 136, generator=torch.Generator().manual_seed(0))
    streaks = 100 * functional.avg_pool2d(white, (1, 9), stride=1)[0]
    along_axes, along_diagonals = measure_noise(streaks).direction.mean((0, 2, 3))
    assert along_axes < -0.5
    assert abs(along_diagonals) < 0.1


@pytest.mark.parametrize("outside_hu", [math.nan, -1024.0, 0.0])
def test_padding_or_a_mask_does_not_lower_the_level(outside_hu):
    hu = 40 + 20 * torch.randn(1, 192, 192, generator=torch.Generator().manual_seed(0))
    masked = functional.pad(hu[:, 60:140, 60:140], (56,) * 4, value=outside_hu)
    assert measure_noise(masked).level_hu == pytest.approx(20, rel=0.1)


@given(rows=st.integers(1, 70), columns=st.integers(1, 70), value=st.sampled_from([0.0, -1024.0, math.nan]))
def test_a_constant_image_of_any_size_has_no_noise(rows, columns, value):
    field = measure_noise(torch.full((2, rows, columns), value), [0, 1])
    assert field.level_hu == 0
    assert field.maps().isfinite().all()


@given(gain=st.floats(0.5, 8), offset_hu=st.floats(0, 2000))
def test_the_level_follows_the_scale_and_ignores_the_offset(gain, offset_hu):
    hu = 10 * torch.randn(1, 64, 64, generator=torch.Generator().manual_seed(0))
    assert measure_noise(gain * hu + offset_hu).level_hu == pytest.approx(
        gain * measure_noise(hu).level_hu, rel=0.01
    )


def test_a_slice_stands_in_for_far_missing_and_coincident_neighbours():
    assert neighbour_indices([0, 2, 4, 20, 20], 1).tolist() == [
        [0, 0, 1],
        [0, 1, 2],
        [1, 2, 2],
        [3, 3, 3],
        [4, 4, 4],
    ]


def test_a_smooth_pattern_is_not_noise():
    rows, columns = torch.meshgrid(torch.arange(256), torch.arange(256), indexing="ij")
    assert measure_noise(40 * (torch.sin(columns / 3) * torch.cos(rows / 5))[None]).level_hu == 0


@given(size=st.integers(16, 64), top=st.integers(20, 45), left=st.integers(20, 50))
def test_a_small_crop_has_about_its_noise_even_with_no_flat_cell(sharp_scan, size, top, left):
    part = (slice(None), slice(top, top + size), slice(left, left + size))
    true_hu = float((sharp_scan.noisy - sharp_scan.clean)[part].std())
    assert 0.6 * true_hu < measure_noise(sharp_scan.noisy[part]).level_hu < 2.2 * true_hu
