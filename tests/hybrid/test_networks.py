import pytest
import torch

import monai_psl
from monai_psl.errors import ScanError
from monai_psl.networks import HybridFilter, PaperHybridFilter
from monai_psl.noise import MAP_CHANNELS, measure_noise


@pytest.fixture(scope="module")
def shipped():
    return monai_psl.load("hybrid", device="cpu").network.requires_grad_(False)


def noisy(batch, rows, columns):
    """An image with 20 HU of noise about a step, and noise maps that say so."""
    image = 20 * torch.randn(batch, 1, rows, columns, generator=torch.Generator().manual_seed(0))
    image[..., columns // 2 :] += 100
    maps = torch.full((batch, MAP_CHANNELS, -(-rows // 16), -(-columns // 16)), 0.1)
    maps[:, 0] = 20
    return image, maps


@pytest.mark.parametrize(("enhancers", "inputs"), [(1, 12), (3, 14)])
def test_the_papers_perceptrons_have_the_printed_sizes(enhancers, inputs):
    def perceptron(units):
        return (units + 1) * 20 + 21

    network = PaperHybridFilter(edge_enhancers=enhancers)
    assert sum(each.numel() for each in network.parameters()) == perceptron(inputs) + enhancers * perceptron(
        25
    )
    assert network(torch.rand(2, 1, 5, 3)).shape == (2, 1 + enhancers, 5, 3)


def test_the_edge_enhancers_do_not_learn_from_the_fused_image():
    network = PaperHybridFilter()
    network(torch.rand(1, 1, 8, 8))[:, 0].sum().backward()
    assert not any(each.grad.any() for each in network.edge_enhancers.parameters())


@pytest.mark.parametrize("value", [-1000.0, 4095.0])
def test_the_papers_filter_refuses_hu_and_deep_images(value):
    with pytest.raises(ScanError, match="8-bit"):
        PaperHybridFilter()(torch.full((1, 1, 4, 4), value))


def test_the_explanation_adds_up_to_the_prediction(shipped):
    image, maps = noisy(2, 150, 70)  # more than one band of rows
    values, weights = shipped.explain(image, maps)
    assert values.shape[1] == weights.shape[1] == len(shipped.names)
    torch.testing.assert_close(values[:, -1:], image)
    torch.testing.assert_close(weights.sum(1), torch.ones(2, 150, 70))
    torch.testing.assert_close(
        (values * weights).sum(1, keepdim=True), shipped(image, maps), atol=0.01, rtol=0
    )


def test_without_noise_nothing_changes(shipped):
    image, maps = noisy(1, 20, 20)
    assert torch.equal(shipped(image, 0 * maps), image)


def test_values_far_outside_any_window_are_denoised_and_keep_their_edges(shipped):
    image, maps = noisy(1, 64, 64)
    truth = torch.full_like(image, -2000.0)
    truth[..., 32:] = 9000
    image[..., 32:] -= 100
    error = shipped(truth + image, maps) - truth
    assert error.std() < 12 and error.abs().max() < 100


def test_it_measures_the_noise_if_not_told(shipped):
    image = noisy(1, 96, 96)[0]
    torch.testing.assert_close(shipped(image), shipped(image, measure_noise(image[:, 0]).maps()))


@pytest.mark.parametrize("kind", [HybridFilter, PaperHybridFilter])
def test_autocast_changes_nothing(kind):
    network, inputs = kind(), noisy(1, 20, 20)
    with torch.autocast("cpu", torch.bfloat16):
        reduced = network(*inputs)
    assert torch.equal(reduced, network(*inputs))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_gives_the_kernels_pixels_at_any_size(shipped):
    for network in (shipped, PaperHybridFilter(edge_enhancers=3)):
        scripted = torch.jit.script(network)
        for shape in ((1, 1, 1), (2, 21, 34)):
            with torch.jit.optimized_execution(False):
                torch.testing.assert_close(
                    scripted(*noisy(*shape)), network(*noisy(*shape)), atol=0.5, rtol=0
                )


def test_it_runs_on_another_device_without_the_kernel():
    image, maps = (each.to("meta") for each in noisy(1, 20, 20))
    assert HybridFilter().to("meta")._predict(image, maps).shape == image.shape
