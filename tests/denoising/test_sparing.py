"""Evening out the residual from which levels start."""

import pytest
import torch

from monai_psl.denoising.sparing import even_out
from monai_psl.noise import measure_noise


@pytest.mark.parametrize("taken", [0.75, 1.3])
@pytest.mark.parametrize("size", [(96, 96), (91, 101)])
def test_a_patch_where_too_little_or_too_much_was_taken_becomes_like_the_rest(taken, size):
    source = 20 * torch.randn(2, *size, generator=torch.Generator().manual_seed(0))
    residual = source.clone()
    residual[:, 32:56, 32:56] *= taken
    unsure = torch.full_like(source, 0.05 * 20**2)
    unsure[:, 32:56, 32:56] *= 10
    evened = even_out(residual, source, unsure, measure_noise(source))
    for part in ((..., slice(36, 52), slice(36, 52)), (..., slice(64, None), slice(64, None))):
        assert torch.allclose(evened[part], source[part], rtol=0.04)
