from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

import monai_psl
from monai_psl.denoising import LoadedModel, stream
from monai_psl.denoising.slabs import read_slabs
from monai_psl.errors import ScanError, UsageError
from monai_psl.io import ArrayScan
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser
from monai_psl.noise import Kernel, make_phantom, simulate_scan

SPEC = ModelSpec("psl", "hu", "PSLNet", {}, "noise", strength=1.0, keep_low_frequencies_mm=0.0)


class Scaled(Denoiser):
    """Its estimate is a fixed share of the mean of its input channels."""

    needs_noise = False

    def __init__(self, share=1.0, context=0):
        super().__init__()
        self.share, self.context = torch.nn.Parameter(torch.tensor(share)), context

    def forward(self, image, noise=None):
        return image.mean(1, keepdim=True) * self.share


def streamed(scan, network, **changes):
    return np.concatenate(
        [slab.image for slab in LoadedModel(replace(SPEC, **changes), network).stream(scan)]
    )


def error_hu(image, scan):
    return float((torch.as_tensor(image) - scan.clean)[scan.clean > -500].square().mean().sqrt())


@pytest.fixture(scope="module")
def psl():
    return monai_psl.load("psl", strength=0.9)


def test_the_shipped_model_removes_much_of_sharp_noise_without_a_shift(psl, sharp_scan):
    denoised = psl(sharp_scan.noisy)
    assert error_hu(denoised, sharp_scan) < 2 / 3 * error_hu(sharp_scan.noisy, sharp_scan)
    assert abs((denoised - sharp_scan.noisy).mean()) < 0.2


def test_psl_says_when_noise_is_too_correlated(psl):
    scan = simulate_scan(make_phantom(1, 128), kernel=Kernel.named("soft"))
    with pytest.warns(UserWarning, match="too correlated"):
        psl(scan.noisy)


def test_strength_blends_from_the_exact_input(sharp_scan):
    none, half, full = (monai_psl.denoise(sharp_scan.noisy[0], model="psl", strength=s) for s in (0, 0.5, 1))
    assert torch.equal(none, sharp_scan.noisy[0])
    torch.testing.assert_close(half, (none + full) / 2, atol=1e-3, rtol=0)


@pytest.mark.parametrize("image", [np.full((40, 40), 7.0), np.zeros((1, 1)), make_phantom(1, 128).numpy()])
def test_no_noise_means_no_change(psl, image):
    with pytest.warns(UserWarning, match="no noise"):
        np.testing.assert_array_equal(psl(image), image)


def test_padding_and_nan_stay_put_and_leave_no_rim(psl, sharp_scan):
    image = sharp_scan.noisy[:, :97].clone()
    image[..., 64:], image[:, 60, 40] = -2048, torch.nan
    denoised, uncertainty = psl(image, uncertainty=True)
    assert (denoised[..., 64:] == -2048).all()
    assert torch.equal(denoised.isnan(), image.isnan())
    assert not uncertainty[..., 64:].any()
    rim = (denoised - sharp_scan.clean[:, :97])[:, 50:80, 63]
    assert abs(rim.mean()) < 10
    assert rim.std() < 40


def test_neighbours_cross_slabs_but_not_stacks_or_gaps(monkeypatch):
    monkeypatch.setattr(stream, "SLAB_PIXELS", 2 * 4)
    values = np.arange(9.0) ** 2
    scan = ArrayScan(
        values[:, None, None] * np.ones((2, 2)),
        positions_mm=[0, 1, 2, 3, 4, 50, 51, 52, 53],
        stacks=[range(7), range(7, 9)],
    )
    used = [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 4], [5, 5, 6], [5, 6, 6], [7, 7, 8], [7, 8, 8]]
    np.testing.assert_allclose(streamed(scan, Scaled(context=1))[:, 0, 0], values[used].mean(1), atol=1e-4)


def test_each_slab_comes_with_its_neighbours():
    scan = ArrayScan(np.arange(7.0).reshape(7, 1, 1))
    for slab, held in read_slabs(scan, 1, 2):
        assert held.flatten().tolist() == list(slab.reach(2))


def test_the_residuals_low_frequencies_are_given_back():
    image = np.random.default_rng(0).normal(50, 20, (1, 30, 40))
    image[0, :10, :10] = np.nan
    valid = ~np.isnan(image)

    def blur(values):
        return ndimage.gaussian_filter(values, (0, 3, 2), mode="constant", truncate=3)

    expected = blur(np.nan_to_num(image))[valid] / blur(valid * 1.0)[valid]
    result = streamed(ArrayScan(image, pixel_mm=(0.5, 0.75)), Scaled(0.0), keep_low_frequencies_mm=1.5)
    np.testing.assert_allclose(result[valid], expected, atol=1e-3)


def test_a_network_that_gives_nan_is_an_error():
    with pytest.raises(ScanError, match="not finite"):
        streamed(ArrayScan(np.ones((1, 4, 4))), Scaled(np.nan))


def test_a_model_without_a_variance_gives_no_uncertainty():
    with pytest.raises(UsageError, match="no uncertainty"):
        LoadedModel(SPEC, Scaled())(np.ones((4, 4)), uncertainty=True)


@pytest.mark.parametrize("image", [np.ones(5), np.ones((2, 2, 2, 2)), np.ones((0, 4)), [[1.0]]])
def test_what_is_no_image_is_refused(psl, image):
    with pytest.raises(UsageError):
        psl(image)
