from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from monai_psl.evaluation import compute_isnr
from monai_psl.evaluation.baselines import BASELINES, TOTAL_VARIATION, tune_to_noise, tune_to_reference

CLEAN = np.kron(np.random.default_rng(0).uniform(-100, 200, (4, 4)), np.ones((16, 16))).astype(np.float32)


def correlated_noise(seed):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 45, CLEAN.shape), 0.6).astype(
        np.float32
    )


@pytest.mark.parametrize("name", BASELINES)
def test_tuning_finds_the_best_strength(name):
    noisy = CLEAN + correlated_noise(1)
    tuned = tune_to_reference(BASELINES[name], noisy, CLEAN)
    gains = [
        compute_isnr(replace(tuned, strength=tuned.strength * k)(noisy), CLEAN, noisy) for k in (1, 0.7, 1.4)
    ]
    assert gains[0] == max(gains) > 2


@pytest.mark.parametrize("name", BASELINES)
def test_tuning_without_a_reference_comes_close_to_tuning_with_one(name):
    noisy = CLEAN + correlated_noise(1)
    best = tune_to_reference(BASELINES[name], noisy, CLEAN, blend=True)
    blind = tune_to_noise(BASELINES[name], noisy, correlated_noise(2))
    assert compute_isnr(blind(noisy), CLEAN, noisy) > compute_isnr(best(noisy), CLEAN, noisy) - 0.5


def test_a_noise_free_image_is_left_alone():
    assert np.array_equal(tune_to_reference(TOTAL_VARIATION, CLEAN, CLEAN)(CLEAN), CLEAN)
