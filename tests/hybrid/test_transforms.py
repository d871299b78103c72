import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_psl.transforms import (
    BilateralSmooth,
    BilateralSmoothd,
    MedianBilateralSmooth,
    MedianBilateralSmoothd,
    RandQuantumNoise,
    RandQuantumNoised,
    RandTeachingImage,
    RandTeachingImaged,
)

SMOOTHING = {"sigma_px": 1.5, "sigma_range": 20}
TWINS = [
    (BilateralSmooth, BilateralSmoothd, SMOOTHING),
    (MedianBilateralSmooth, MedianBilateralSmoothd, SMOOTHING),
    (RandQuantumNoise, RandQuantumNoised, {"k_n": 2}),
    (RandTeachingImage, RandTeachingImaged, {"block_px": 3}),
]
VOLUME = np.random.default_rng(0).integers(256, size=(2, 10, 7, 3), dtype=np.uint8)
AFFINE = torch.diag(torch.tensor([0.5, 0.7, 3, 1], dtype=torch.float64))


@pytest.mark.parametrize("container", [np.array, torch.tensor, lambda a: MetaTensor(a, affine=AFFINE)])
@pytest.mark.parametrize(("array_form", "dictionary_form", "settings"), TWINS)
def test_both_forms_agree_under_one_seed_and_keep_the_container(
    array_form, dictionary_form, settings, container
):
    image = container(VOLUME)
    result = Compose([array_form(**settings)]).set_random_state(1)(image)
    twin = Compose([dictionary_form("image", **settings)]).set_random_state(1)({"image": image, "other": 5})
    assert type(result) is type(image) and result.shape == image.shape and "float32" in str(result.dtype)
    np.testing.assert_array_equal(result, twin["image"])
    np.testing.assert_array_equal(image, VOLUME)
    assert twin["other"] == 5
    if isinstance(image, MetaTensor):
        assert torch.equal(result.affine, AFFINE)


def test_each_slice_of_a_volume_is_filtered_alone():
    smooth = BilateralSmooth(**SMOOTHING)
    np.testing.assert_allclose(smooth(VOLUME)[1, :, :, 2], smooth(VOLUME[1:, :, :, 2])[0], atol=1e-3)


def test_both_filters_keep_a_step_but_only_the_median_guided_one_removes_an_outlier():
    step = np.zeros((1, 20, 20), np.float32)
    step[..., 10:] = 200
    spotted = step.copy()
    spotted[0, 10, 3] = 200
    np.testing.assert_allclose(BilateralSmooth(**SMOOTHING)(spotted), spotted, atol=0.01)
    np.testing.assert_allclose(MedianBilateralSmooth(**SMOOTHING)(spotted), step, atol=20)


@pytest.mark.parametrize("level", [0, 25, 225])
def test_quantum_noise_is_unbiased_and_grows_as_the_root_of_the_level(level):
    noisy = RandQuantumNoise(k_n=3).set_random_state(0)(np.full((1, 200, 200), level, np.uint8))
    assert noisy.mean() == pytest.approx(level, abs=0.6)
    assert noisy.std() == pytest.approx(3 * level**0.5, rel=0.02)


def test_the_teaching_image_is_squares_of_every_grey_level():
    image = RandTeachingImage().set_random_state(0)(np.empty((1, 256, 256)))
    assert not np.ptp(image.reshape(64, 4, 64, 4), axis=(1, 3)).any()
    np.testing.assert_array_equal(np.unique(image), np.arange(256))


@pytest.mark.parametrize(
    ("transform", "image", "message"),
    [
        (RandQuantumNoise(), np.full((1, 4, 4), -1000), "HU"),
        (BilateralSmooth(**SMOOTHING), np.full((1, 4, 4), np.nan), "NaN"),
        (BilateralSmooth(**SMOOTHING), np.zeros((4, 4)), "channel"),
        (RandTeachingImage(), np.zeros((4, 4)), "channel"),
    ],
)
def test_an_unsuitable_image_is_refused(transform, image, message):
    with pytest.raises(ValueError, match=message):
        transform(image)
