import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from monai_psl.evaluation import assessment
from monai_psl.evaluation.assessment import Assessment, Settings
from monai_psl.evaluation.verdicts import judge
from monai_psl.io import ArrayScan


def summarize(**images):
    return Assessment({role: ArrayScan(image) for role, image in images.items()}, Settings()).summary()


def codes(level, **images):
    return {verdict.code for verdict in judge(summarize(**images)) if verdict.level == level}


def test_a_denoiser_that_removes_only_noise_passes(pair):
    clean, noisy = pair
    images = {"input": noisy, "denoised": clean + 0.3 * (noisy - clean), "reference": clean}
    assert codes("problem", **images) == set()
    assert codes("good", **images) == {
        "noise_removed",
        "even",
        "anatomy_kept",
        "hu_kept",
        "closer_to_reference",
    }


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda clean, noisy: noisy, "nothing_removed"),
        (lambda clean, noisy: clean + 0.98 * (noisy - clean), "nothing_removed"),
        (lambda clean, noisy: ndimage.gaussian_filter(noisy, (0, 0.6, 0.6)), "anatomy_leaked"),
        (lambda clean, noisy: ndimage.gaussian_filter(noisy, (0, 2, 2)), "anatomy_leaked"),
        (lambda clean, noisy: np.roll(clean, 1, axis=2), "anatomy_leaked"),
        (lambda clean, noisy: clean + 6, "hu_shifted"),
        (lambda clean, noisy: 2 * noisy - clean, "noise_added"),
        (lambda clean, noisy: np.where(clean > 400, np.nan, clean), "pixels_lost"),
    ],
    ids=["pass-through", "timid", "slight blur", "blur", "moved", "offset", "noisier", "holes"],
)
def test_a_bad_denoiser_is_named_for_its_fault(pair, spoil, expected):
    assert expected in codes("problem", input=pair[1], denoised=spoil(*pair))


def test_leaving_a_noise_free_image_alone_is_no_problem():
    image = np.zeros((1, 64, 64))
    assert codes("problem", input=image, denoised=image) == set()
    image[:, 20:40, 20:40] = 100
    image = ndimage.gaussian_filter(image, 0.8)
    assert codes("problem", input=image, denoised=image) == set()


def test_what_cannot_be_checked_is_said_and_not_passed():
    air = np.random.default_rng(0).normal(-1000, 10, (1, 9, 13))
    images = {"input": air, "denoised": air + 0.1, "reference": air * 0 - 1000}
    assert {"noise_unmeasured", "anatomy_unchecked"} <= codes("note", **images)


def test_padding_is_left_out_of_every_measure(pair):
    clean, noisy = pair
    padded = noisy.copy()
    padded[:, :40] = np.nan
    denoised = np.where(np.isnan(padded), -2000, (clean + noisy) / 2)
    summary = summarize(input=padded, denoised=denoised, reference=clean)
    assert summary["isnr_db"] == pytest.approx(6.02, abs=0.01)
    assert summary["rmse_hu"] == pytest.approx(np.sqrt(np.mean((denoised - clean)[:, 40:] ** 2)))


def test_memory_does_not_grow_with_the_scan(pair, monkeypatch):
    image = pair[1][0, 48:144, 48:144]
    monkeypatch.setattr(assessment, "SLAB_PIXELS", 4 * image.size)

    def peak_bytes(slices):
        scan = np.broadcast_to(image, (slices, *image.shape))
        tracemalloc.start()
        summarize(input=scan, denoised=scan)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(64) < peak_bytes(8) + 8 * image.nbytes  # of the 56 that were added


@pytest.fixture(scope="module")
def water():
    """Noise alone, and a ramp from 0 to 1 along the rows."""
    return np.random.default_rng(0).normal(0, 10, (4, 96, 96)), np.linspace(0, 1, 96)


def test_patches_and_skipped_slices_are_uneven(water):
    noise, ramp = water
    for kept in (np.where(ramp < 0.3, 0.9, 0.4), np.array([0.5, 0.5, 1, 0.5])[:, None, None]):
        assert "patchy" in codes("problem", input=noise, denoised=kept * noise)
    assert "even" in codes("good", input=noise, denoised=noise / 2)


def test_bringing_uneven_noise_to_one_level_is_even(water):
    noise, ramp = water
    assert "even" in codes("good", input=noise * (1 + 2 * ramp), denoised=noise)


def test_the_share_removed_is_the_median_slices(water):
    noisy = water[0][:3] * np.array([1, 2, 3])[:, None, None]
    summary = summarize(input=noisy, denoised=noisy * np.array([0.8, 0.2, 0.75])[:, None, None])
    assert summary["noise_reduction"] == pytest.approx(0.25)
    assert summary["noise_hu"]["denoised"] == pytest.approx(0.75 * summary["noise_hu"]["input"])


@pytest.mark.parametrize("fill_hu", [0, -1000, 60])
def test_a_masked_scan_is_measured_inside_its_mask(water, fill_hu):
    inside = np.indices(water[0].shape)[2] < 60
    noisy, denoised = (np.where(inside, 30 + kept * water[0], fill_hu) for kept in (1, 0.5))
    summary = summarize(input=noisy, denoised=denoised)
    assert list(summary["noise_hu"].values()) == pytest.approx([10, 5], rel=0.05)
    assert summary["edges"] == {"high_contrast": None, "soft_tissue": None}
    assert codes("problem", input=noisy, denoised=denoised) == set()
    assert "fill_changed" in codes("problem", input=noisy, denoised=np.where(inside, denoised, fill_hu + 50))


def test_the_texture_of_masked_lungs_is_not_counted_as_noise(water):
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 130, water[0].shape), (0, 2.5, 2.5))
    inside = np.indices(texture.shape)[2] < 80
    noisy, denoised = (np.where(inside, -850 + texture + kept * water[0], -1000) for kept in (1, 0.5))
    summary = summarize(input=noisy, denoised=denoised)
    assert list(summary["noise_hu"].values()) == pytest.approx([10, 5], rel=0.25)
    assert "noise_approximate" in {verdict.code for verdict in judge(summary)}


def test_noise_that_helps_to_place_edges_and_tissues_is_not_taken_for_anatomy():
    rows, columns = np.indices((192, 192))
    fat_and_muscle = np.where((rows + columns // 4) % 64 < 32, -100.0, 60.0)
    clean = np.stack([ndimage.gaussian_filter(fat_and_muscle, 2.5)] * 6)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), (0, 1, 1))
    noisy = clean + 45 * noise / noise.std()
    assert {"anatomy_kept", "hu_kept"} <= codes("good", input=noisy, denoised=clean)
    assert "anatomy_leaked" in codes(
        "problem", input=noisy, denoised=ndimage.gaussian_filter(clean, (0, 6, 6))
    )
    assert "hu_shifted" in codes("problem", input=noisy, denoised=clean - 3)
