"""Each measure against a case whose answer is known in closed form."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, ndimage, special
from skimage.metrics import structural_similarity

from monai_psl import evaluation as ev
from monai_psl.evaluation.observer import confidence_interval, eye_filter
from monai_psl.evaluation.regions import find_flat_rois

ROWS, COLUMNS = np.indices((128, 128))


def batch(*images):
    return torch.as_tensor(np.stack(images), dtype=torch.float32)[:, None]


def white(sigma, shape=(128, 128), seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def slanted_edge(sigma_px, degrees=7.0):
    angle = np.radians(degrees)
    return 1000 * special.ndtr(((COLUMNS - 64) * np.cos(angle) + (ROWS - 64) * np.sin(angle)) / sigma_px)


def gaussian_f50(sigma):
    return np.sqrt(np.log(2) / 2) / (np.pi * sigma)


def test_psnr_clips_to_its_window_and_leaves_out_padding():
    reference = np.zeros((32, 32))
    reference[:16] = 1000
    image = reference + 4
    image[8:16] = np.nan
    # Two thirds of the valid pixels are inside the window, with an error of 4.
    expected = 10 * np.log10(400**2 / (16 * 2 / 3))
    assert ev.WindowedPSNRMetric()(batch(image), batch(reference)).item() == pytest.approx(expected)


def test_ssim_of_two_constants_is_the_luminance_term():
    ssim = ev.WindowedSSIMMetric(window=(0, 100))(batch(np.full((32, 32), 20)), batch(np.full((32, 32), 40)))
    assert ssim.item() == pytest.approx((2 * 0.2 * 0.4 + 1e-4) / (0.2**2 + 0.4**2 + 1e-4), abs=1e-3)


def test_ssim_agrees_with_scikit_image_slice_by_slice_and_ignores_padding():
    reference = slanted_edge(2) / 5
    images = [reference + white(sigma) for sigma in (10, 40)]
    expected = [
        structural_similarity(
            image[20:].clip(-160, 240) + 160,
            reference[20:] + 160,
            data_range=400,
            gaussian_weights=True,
            use_sample_covariance=False,
        )
        for image in images
    ]
    padded = batch(*images)
    padded[:, :, :20] = torch.nan
    measured = ev.WindowedSSIMMetric()(padded, batch(reference, reference))
    assert measured[:, 0].tolist() == pytest.approx(expected, abs=1e-3)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(kept=st.floats(0.05, 2))
def test_isnr_follows_the_share_of_noise_kept(kept):
    clean, noise = slanted_edge(1), white(20)
    y = torch.cat([batch(clean), batch(clean + noise)], dim=1)
    assert ev.ISNRMetric()(batch(clean + kept * noise), y).item() == pytest.approx(
        -20 * np.log10(kept), abs=1e-3
    )


def test_noise_msr_and_cnr_in_given_regions():
    checks = (ROWS + COLUMNS) % 2 * 2 - 1
    image = batch(np.where(ROWS < 64, 100 + 4 * checks, 40 + 3 * checks))
    labels = batch(np.where(ROWS < 64, 1, 2))
    assert ev.NoiseMetric()(image, labels == 1).item() == pytest.approx(4, rel=1e-3)
    assert ev.MSRMetric(zero=0)(image, labels == 1).item() == pytest.approx(25, rel=1e-3)
    assert ev.CNRMetric()(image, labels).item() == pytest.approx(60 / np.sqrt(12.5), rel=1e-3)


def test_regions_are_found_clear_of_edges_and_padding():
    image = np.where(COLUMNS < 80, 50.0, -100.0) + white(10)
    image[30:36, 30:36] += 400
    image[100:] = np.nan
    assert ev.NoiseMetric()(batch(image)).item() == pytest.approx(10, rel=0.04)
    assert ev.MSRMetric()(batch(image)).item() == pytest.approx(105, rel=0.04)
    assert ev.CNRMetric()(batch(image)).item() == pytest.approx(15, rel=0.04)


def test_anatomy_is_not_mistaken_for_a_flat_region():
    assert find_flat_rois(50 + 80 * np.sin(ROWS / 4) + white(5)) == []


def test_nothing_to_measure_aggregates_to_nan_not_zero():
    metric = ev.NoiseMetric()
    metric(batch(np.full((64, 64), -1000.0)))
    assert metric.aggregate().isnan().all()
    metric([batch(white(10))[0]])
    assert metric.aggregate().item() == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("blur_px", [0.0, 0.8])
def test_nps_of_filtered_white_noise_is_the_filter_squared(blur_px):
    noise = ndimage.gaussian_filter(white(10, (40, 128, 128)), (0, blur_px, blur_px), mode="wrap")
    metric = ev.NPSMetric(pixel_mm=(0.5, 0.5), roi_px=32)
    metric(batch(*(noise + ROWS)), torch.ones(40, 1, 128, 128))
    spectrum = metric.spectrum()
    expected = 100 * 0.25 * np.exp(-4 * (np.pi * blur_px * 0.5 * spectrum.frequency_per_mm) ** 2)
    # Removing the trend takes some of the lowest frequencies with it.
    assert spectrum.power_hu2_mm2[6:] == pytest.approx(expected[6:], abs=1.3)


@pytest.mark.parametrize("sigma_px", [0.7, 1.2, 2.0])
@pytest.mark.parametrize("degrees", [7, 40, 110])
def test_mtf50_of_a_gaussian_edge(sigma_px, degrees):
    measured = ev.MTF50Metric(pixel_mm=0.5)(batch(slanted_edge(sigma_px, degrees) + white(5)))
    assert measured.item() == pytest.approx(gaussian_f50(0.5 * sigma_px), rel=0.03)


def test_a_mask_chooses_the_edge():
    image = batch(np.where(ROWS < 64, slanted_edge(1), slanted_edge(2)))
    assert ev.MTF50Metric()(image, batch(ROWS > 72)).item() == pytest.approx(gaussian_f50(2), rel=0.03)


def test_epr_is_the_ratio_of_edge_widths():
    assert ev.EPRMetric()(batch(slanted_edge(1.5)), batch(slanted_edge(1))).item() == pytest.approx(
        2 / 3, rel=0.02
    )


@pytest.mark.parametrize("contrast_hu", [-30, 900])
def test_ttf_of_a_blurred_insert_at_either_contrast(contrast_hu):
    insert = contrast_hu * special.ndtr((30 - np.hypot(ROWS - 63.5, COLUMNS - 60)) / 1.2)
    metric = ev.TTFMetric(centre_px=(63.5, 60), radius_px=30, pixel_mm=0.7)
    metric(batch(*(insert + white(10, (60, 128, 128)))))
    assert metric.aggregate().item() == pytest.approx(gaussian_f50(1.2 * 0.7), rel=0.04)


def test_detectability_in_white_noise_matches_the_npwe_integral():
    lesion = 12 * np.exp(-((ROWS[:32, :32] - 16) ** 2 + (COLUMNS[:32, :32] - 16) ** 2) / (2 * 2.0**2))
    noise = torch.as_tensor(white(10, (200, 10, 32, 32)))
    metric = ev.DetectabilityMetric(pixel_mm=(1, 1))
    metric(noise + torch.as_tensor(lesion), noise)

    def moment(power):
        def ring(f):
            task = 12 * 2 * np.pi * 4 * np.exp(-2 * (np.pi * 2 * f) ** 2)
            return 2 * np.pi * f * task**2 * eye_filter(f, 400) ** power

        return integrate.quad(ring, 0, 0.5)[0]

    expected = moment(2) / np.sqrt(100 * moment(4))
    low, high = confidence_interval(metric.bootstrap())
    assert low < expected < high < 1.1 * low
    assert metric.aggregate().item() == pytest.approx(expected, rel=0.04)


def test_a_volume_is_refused_by_name():
    with pytest.raises(ValueError, match=r"NoiseMetric takes slices \[B, 1, H, W\]"):
        ev.NoiseMetric()(torch.zeros(1, 1, 8, 8, 8))
