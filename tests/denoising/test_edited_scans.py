"""What users do to scans before they denoise them."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import monai_psl
from monai_psl.denoising import stream, workers
from monai_psl.noise import make_phantom, simulate_scan

SPACING_MM = (2.0, 0.75, 0.75)


@pytest.fixture(scope="module")
def model():
    return monai_psl.load()


@pytest.fixture(scope="module")
def scan():
    clean, noisy = simulate_scan(make_phantom(3, 192, seed=6), noise_hu=20)
    return clean.numpy(), noisy.round().numpy()


def test_a_fill_stays_and_its_value_does_not_matter(model, scan):
    noisy = scan[1]
    kept = np.indices(noisy.shape)[1] < 110
    inside = kept & (np.indices(noisy.shape)[1] < 104) & (scan[0] > -500)
    whole = model(noisy, spacing_mm=SPACING_MM)
    for value in (-1000, 0, 500):
        denoised = model(np.where(kept, noisy, value), spacing_mm=SPACING_MM)
        assert (denoised[~kept] == value).all()
        assert (denoised - whole)[inside].std() < 2


@pytest.mark.parametrize("window", [(-57, 164), (-1000, 80)])
def test_a_clipped_scan_is_denoised_between_its_limits(model, scan, window):
    clean, clipped = (each.clip(*window) for each in scan)
    denoised = model(clipped, spacing_mm=SPACING_MM)
    at_limit = np.isin(clipped, window)
    np.testing.assert_array_equal(denoised[at_limit], clipped[at_limit])
    assert window[0] <= denoised.min() <= denoised.max() <= window[1]
    tissue = ~at_limit & (clean > -500)
    assert (denoised - clean)[tissue].std() < 0.8 * (clipped - clean)[tissue].std()


def test_fine_pixels_are_denoised_at_the_noises_own_scale(model, scan):
    def enlarged(hu):
        return ndimage.zoom(hu[:, 50:146, 48:144], (1, 3, 3), order=3, mode="nearest")

    source, expected = enlarged(scan[1]), enlarged(model(scan[1], spacing_mm=SPACING_MM))
    missed = model(source, spacing_mm=(2.0, 0.25, 0.25)) - expected
    assert missed.std() < 0.4 * (source - expected).std()


@pytest.mark.parametrize(("region", "pixel_mm", "seed"), [("chest", 0.28, 33), ("abdomen", 0.15, 13)])
def test_a_small_field_of_fine_pixels_is_denoised_without_flat_tissue(model, region, pixel_mm, seed):
    phantom = make_phantom(2, 256, seed=seed, pixel_mm=pixel_mm, region=region)
    clean, noisy = simulate_scan(phantom, pixel_mm=pixel_mm, noise_hu=36, seed=seed)
    denoised = model(noisy.round(), spacing_mm=(10, pixel_mm, pixel_mm))
    assert (denoised - clean)[clean > -900].std() < 0.85 * (noisy - clean)[clean > -900].std()


@pytest.mark.parametrize(("name", "pixel_mm"), [("cpsl", 0.05), ("cpsl", 6), ("cpsl", 35), ("hybrid", 6)])
def test_the_pixel_size_does_not_stop_denoising(scan, name, pixel_mm):
    clean, noisy = scan
    denoised = monai_psl.denoise(noisy, model=name, spacing_mm=(pixel_mm,) * 3)
    assert (denoised - clean)[clean > -500].std() < 0.8 * (noisy - clean)[clean > -500].std()


def test_slices_that_a_mask_has_emptied_leave_the_rest_denoised(model, scan, monkeypatch, recwarn):
    monkeypatch.setattr(stream, "SLAB_PIXELS", 3 * 192 * 192)
    masked = np.concatenate([np.full((6, 192, 192), -1000, np.float32), scan[1]])
    denoised = model(masked, spacing_mm=SPACING_MM)
    assert (denoised[:6] == -1000).all()
    assert (denoised[6:] - model(scan[1], spacing_mm=SPACING_MM)).std() < 1
    assert not recwarn


def test_the_pixels_do_not_depend_on_the_workers(model, scan, monkeypatch):
    monkeypatch.setattr(stream, "SLAB_PIXELS", 192 * 192)
    threads, results = torch.get_num_threads(), []
    for cores in (1, 3):
        monkeypatch.setattr(workers, "allowed_cores", lambda cores=cores: cores)
        results.append(model(scan[1], spacing_mm=SPACING_MM))
    np.testing.assert_array_equal(*results)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("quota", "cores"), [("100000 100000", 1), ("150000 100000", 2), ("max 100000", 4)])
def test_a_containers_quota_limits_the_workers(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(workers, "_CGROUP", tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: range(4), raising=False)
    assert workers.allowed_cores() == cores
