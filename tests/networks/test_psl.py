import math

import pytest
import torch
from monai.networks.nets import UNet
from torch import nn
from torch.nn import functional

from monai_psl.losses import PSLLoss
from monai_psl.networks import PaperPSLNet, PSLNet
from monai_psl.networks.adapters import PSLAdapter
from monai_psl.networks.posterior import pinned_posterior, posterior
from monai_psl.noise import MAP_CHANNELS
from monai_psl.transforms import FourPhase, NormalizeHU


def randomised(network):
    torch.manual_seed(0)
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.1)
    return network


def inputs(rows, columns):
    torch.manual_seed(1)
    maps = torch.full((2, MAP_CHANNELS, -(-rows // 16), -(-columns // 16)), 0.1)
    maps[:, 0] = 30
    return 50 * torch.randn(2, 1, rows, columns), maps


def pixel(*values):
    return [torch.tensor(float(value)).view(1, 1, 1, 1) for value in values]


NETWORKS = [
    lambda: PSLNet(width=4, depth=2),
    lambda: PaperPSLNet(width=2),
    lambda: PSLAdapter(UNet(2, 1, 1, (4, 4), (2,))),
    lambda: PSLAdapter(UNet(2, 4, 2, (4, 4), (2,))),
]


@pytest.mark.parametrize("make", NETWORKS)
@pytest.mark.parametrize("size", [(16, 20), (17, 13)])
@pytest.mark.parametrize("phase", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_phase_is_predicted_from_the_others_alone(make, size, phase):
    image, maps = inputs(*size)
    own = (..., slice(phase[0], None, 2), slice(phase[1], None, 2))
    pred = randomised(make())(image.requires_grad_(), maps)
    (gradient,) = torch.autograd.grad(pred[:, 2:][own].sum(), image)
    assert pred.shape == (2, 4, *size)
    assert not gradient[own].any()
    assert all(gradient[..., a::2, b::2].any() for a in (0, 1) for b in (0, 1) if (a, b) != phase)


def test_the_posterior_weighs_by_inverse_variance():
    # (100 / 100 + 20 / 300) / (1 / 100 + 1 / 300) = 80, and 1 / (1 / 100 + 1 / 300) = 75.
    assert posterior(*pixel(100, 20, 300, 100)).flatten().tolist() == pytest.approx([80, 75])
    assert pinned_posterior(*pixel(100, 20, 400, 100)).flatten().tolist() == pytest.approx([80, 75])


def test_noise_that_the_neighbours_predict_counts_as_error():
    assert pinned_posterior(*pixel(100, 20, 30, 100)).flatten().tolist() == pytest.approx([20, 70])


def test_without_noise_the_posterior_is_the_input():
    assert pinned_posterior(*pixel(100, 20, 30, 0)).flatten().tolist() == pytest.approx([100, 0])


def test_the_loss_is_equation_nine():
    noisy, means, variances, scale = [10, 20, 30, 40], [12, 18, 33, 50], [4, 1, 9, 25], 5
    expected = sum(
        (y - mean) ** 2 / variance + math.log(variance) + abs(mean - (sum(means) - mean) / 3) / scale
        for y, mean, variance in zip(noisy, means, variances, strict=True)
    )
    pred = torch.tensor([[0.0] * 4, [0.0] * 4, means, variances]).view(1, 4, 2, 2)
    label = torch.tensor([noisy, [1.0] * 4]).view(1, 2, 2, 2)
    assert PSLLoss(laplace_scale_hu=scale)(pred, label).item() == pytest.approx(expected / 4)


def test_the_loss_ignores_padding():
    torch.manual_seed(0)
    pred, label = torch.rand(1, 4, 4, 8) + 1, torch.ones(1, 2, 4, 8)
    label[:, 1, :, 4:] = 0
    loss = PSLLoss(laplace_scale_hu=1)
    assert loss(pred, label).item() == pytest.approx(loss(pred[..., :4], label[..., :4]).item())


def test_the_papers_network_has_its_size():
    assert round(sum(p.numel() for p in PaperPSLNet().parameters()) / 1e6, 2) == 5.76


def test_the_views_one_by_one_give_what_training_gets_from_all_at_once():
    network, (image, maps) = randomised(PSLNet(width=4, depth=2)), inputs(20, 31)
    maps[1] *= 2
    in_training = network.train()(image, maps)
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(image, maps), in_training, atol=0.01, rtol=1e-4)


def test_a_slice_does_not_depend_on_its_batch_mates():
    network, (image, _) = randomised(PSLNet(width=4, depth=2)), inputs(64, 64)
    image[1] = 4 * functional.avg_pool2d(image[1], 3, 1, 1)
    torch.testing.assert_close(network(image)[:1], network(image[:1]), atol=0.01, rtol=1e-4)


@pytest.mark.parametrize("make", NETWORKS)
def test_a_slice_in_hu_gets_what_the_training_transforms_do(make):
    network, (image, maps) = randomised(make()), inputs(20, 32)
    phases = torch.stack([FourPhase()(NormalizeHU()(one)).as_tensor() for one in image])
    torch.testing.assert_close(network(phases, maps), network(image, maps), atol=0.01, rtol=1e-4)


def test_reduced_precision_keeps_hounsfield_units():
    network, (image, maps) = randomised(PSLNet(width=8)), inputs(32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        reduced = network(image + 1500, maps)
    assert reduced.dtype == torch.float32
    assert (reduced - network(image + 1500, maps))[:, 0].square().mean().sqrt() < 0.5


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("make", NETWORKS)
def test_torchscript_gives_the_same_at_any_size(make):
    network, (image, maps) = randomised(make()), inputs(21, 34)
    torch.testing.assert_close(torch.jit.script(network)(image, maps), network(image, maps))
