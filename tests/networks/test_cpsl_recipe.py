"""The parts of scripts/cpsl_weights that pass one network's knowledge to another."""

import pytest
import torch
from inheriting import inherit
from train import STAGES

import monai_psl
from monai_psl.networks import CPSL3DNet


def test_the_last_stage_makes_the_shipped_network():
    shipped = monai_psl.load("cpsl").spec.network_args
    assert STAGES[max(STAGES)].shape == tuple(map(tuple, shipped.values()))


def test_a_wider_and_deeper_heir_starts_with_the_same_results():
    torch.manual_seed(0)
    small, large = (
        CPSL3DNet((8, 8, 8, 8), (0, 1, 1, 1), (1, 1, 1)),
        CPSL3DNet((12, 16, 8, 24), (1, 2, 1, 2), (2, 1, 2)),
    )
    for silent in (small.head, small.to_gains):
        torch.nn.init.normal_(silent.weight, std=0.1)
    inherit(small, large)
    image = 20 * torch.randn(1, 5, 64, 64)
    torch.testing.assert_close(large(image), small(image), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("kernels_px", [(2, 2, 3, 3), (3, 3, 3), (3, 3, 3, 5)])
def test_kernels_that_would_change_the_size_are_refused(kernels_px):
    with pytest.raises(ValueError, match="kernel"):
        CPSL3DNet(encoder_depths=(0, 1, 2, 4), kernels_px=kernels_px)
