"""The recipe in scripts/cpsl_weights: its batches, and how one network's knowledge passes to another."""

import pytest
import torch
from anatomy import SIZE_PX, SLICES
from inheriting import inherit
from pool import Pool, as_entry
from stacks import Stack
from train import STAGES

import monai_psl
from monai_psl.denoising.device import choose_device
from monai_psl.networks import CPSL3DNet
from monai_psl.noise import measure_noise
from monai_psl.noise.field import DIRECTION, SLICE_STEP


def test_a_patch_keeps_its_labels_neighbours_and_streak_direction_however_it_is_turned():
    torch.manual_seed(0)
    white = 20 * torch.randn(SLICES, SIZE_PX, SIZE_PX)
    streaks = sum(white.roll(shift, (1, 2)) for shift in ((0, 0), (0, 1), (1, 2), (1, 1), (0, 2)))
    noisy = streaks + 1000 * torch.arange(SLICES)[:, None, None]
    maps = measure_noise(streaks, range(SLICES)).maps()
    pool = Pool(2, 96, choose_device())
    for _ in range(3):
        pool.add(as_entry(Stack(noisy, noisy + 7, (noisy % 2 > 1).float(), noisy % 2 > 0.5, maps), 96))

    for image, told, label in zip(*(part.cpu() for part in pool.batch(40).values()), strict=True):
        assert torch.equal(label[0], image[2] + 7)
        assert torch.equal(label[1], (image[2] % 2 > 1).float())
        assert torch.equal(label[4], (image[2] % 2 > 0.5).float())
        steps = ((image - image[2]).mean((1, 2)) / 1000).round()
        assert steps.any() == told[SLICE_STEP].any()
        assert ((steps == 0) | (steps.abs() == torch.arange(-2, 3).abs())).all()
        seen = measure_noise(image[2:3]).direction.mean((0, 2, 3))
        assert seen.abs().min() > 0.15
        torch.testing.assert_close(told[DIRECTION].mean((1, 2)), seen, atol=0.12, rtol=0)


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
