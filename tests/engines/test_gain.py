from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from monai_psl.data import HeldOutSlices, TrainingScans
from monai_psl.engines import Gain, GainEvaluator
from monai_psl.handlers.selection import Selection
from monai_psl.io import ArrayScan
from monai_psl.networks import Denoiser
from monai_psl.noise import Kernel, simulate_scan
from monai_psl.noise.field import SIGMA


class Smoother(Denoiser):
    """Moves each pixel by `share` towards its local mean."""

    def __init__(self, share):
        super().__init__()
        self.share = torch.nn.Parameter(torch.tensor(share))

    def forward(self, image, noise=None):
        step = functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False) - image
        return image + self.share * step


@pytest.fixture(scope="module")
def pair():
    return simulate_scan(torch.zeros(2, 256, 256), noise_hu=50, kernel=Kernel.named("sharp"), seed=2)


@pytest.fixture(scope="module")
def held_out(pair):
    samples = HeldOutSlices(TrainingScans([ArrayScan(pair.noisy.numpy())]))
    return [{key: value[None] for key, value in sample.items()} for sample in samples]


def evaluator(batches, share):
    return GainEvaluator(device="cpu", network=Smoother(share), val_data_loader=batches)


def gain(batches, before, after, checks_findings=False):
    judge = evaluator(batches, before)
    start = judge.set_start(checks_findings=checks_findings)
    judge.network.share.data.fill_(after)
    return Gain.between(start, judge.score())


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.3), (0.6, 0.4), (0.9, 0.95), (0.9, 1.4)])
def test_the_true_gain_lies_within_the_uncertainty(pair, held_out, before, after):
    with_truth = [
        {**batch, "label": clean[None, None]} for batch, clean in zip(held_out, pair.clean, strict=True)
    ]
    estimate, truth = gain(held_out, before, after), gain(with_truth, before, after)
    assert estimate.db == pytest.approx(truth.db, abs=estimate.uncertainty_db)
    assert estimate.is_sure == (before == 0.1)


def test_noise_that_was_measured_too_high_does_not_make_oversmoothing_a_gain(held_out):
    misled = [{**batch, "noise": batch["noise"].clone()} for batch in held_out]
    for batch in misled:
        batch["noise"][:, SIGMA] *= 1.07
    assert gain(misled, 1.0, 1.05).db > 0 > gain(held_out, 1.1, 1.2).db
    assert not gain(misled, 1.0, 1.05).is_sure


def test_a_lower_error_is_no_gain_if_it_costs_specks(held_out):
    assert gain(held_out, 0.1, 0.7).is_sure
    assert "specks" in gain(held_out, 0.1, 0.7, checks_findings=True).drawback


def test_a_change_where_noise_is_clipped_is_never_a_gain(held_out):
    in_air = [{**batch, "image": (batch["image"] - 1000).clamp(min=-1024)} for batch in held_out]
    assert not gain(in_air, 0.1, 0.3).is_sure


def test_the_same_weights_are_no_gain(held_out):
    same = gain(held_out, 0.5, 0.5)
    assert (same.db, same.uncertainty_db, same.is_sure) == (0, 0, False)


def test_selection_falls_back_on_part_of_the_step_and_then_on_the_start(held_out):
    def chosen(share):
        selection = Selection(evaluator(held_out, 0.1), from_scratch=False)
        selection.try_weights({"share": torch.tensor(share)})
        selection.try_part_way()
        return float(selection.chosen.weights["share"])

    assert [chosen(share) for share in (0.13, 0.24, 0.05, torch.nan)] == pytest.approx(
        [0.13, 0.135, 0.1, 0.1]
    )


def test_no_gain_is_sure_in_heavy_streaks(held_out):
    judge = evaluator(held_out, 0.0)
    start = judge.set_start()
    judge.network.share.data.fill_(1.0)
    smoother = judge.score()
    assert Gain.between(start, smoother).is_sure
    assert "streaks" in Gain.between(replace(start, anisotropy=0.8), smoother).drawback


def test_no_gain_is_sure_in_noise_with_heavy_tails(held_out):
    spiky = [{**batch, "image": batch["image"] * batch["image"].abs() / 80} for batch in held_out]
    assert "heavy tails" in gain(spiky, 0.1, 0.3).drawback
