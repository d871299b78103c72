import pytest
import torch

from monai_psl.errors import PslError
from monai_psl.models import ModelSpec
from monai_psl.networks.any_size import AnySize
from monai_psl.noise import MAP_CHANNELS

NETWORKS = {
    "UNet": {"channels": [4, 4, 4], "strides": [2, 3]},
    "SegResNet": {"blocks_down": [1, 1], "blocks_up": [1]},
    "BasicUNet": {"features": [4] * 6},
    "BasicUNetPlusPlus": {"features": [2] * 6},
    "AttentionUnet": {"channels": [4, 4], "strides": [2]},
}


def build(name, method="cpsl", **arguments):
    arguments = {
        "spatial_dims": 2,
        "in_channels": 1,
        "out_channels": 1,
        **NETWORKS.get(name, {}),
        **arguments,
    }
    return ModelSpec(method, "hu", f"monai.networks.nets.{name}", arguments, "noise").build_network().eval()


def inputs(rows, columns, slices=1):
    maps = torch.full((1, MAP_CHANNELS, -(-rows // 16), -(-columns // 16)), 30.0)
    return 30 * torch.randn(1, slices, rows, columns, generator=torch.Generator().manual_seed(0)), maps


@pytest.mark.parametrize("method", ["cpsl", "psl"])
@pytest.mark.parametrize("name", NETWORKS)
def test_monais_networks_take_any_slice_size(name, method):
    network = build(name, method)
    for size in ((5, 3), (37, 70)):
        assert network(*inputs(*size)).shape[2:] == size


def test_a_network_of_one_size_runs_in_tiles():
    class OneSize(torch.nn.Conv2d):
        def forward(self, image):
            return super().forward(image.view(-1, 1, 48, 48))

    layer, image = OneSize(1, 1, 3, padding=1), inputs(50, 101)[0]
    whole = torch.nn.Conv2d.forward(layer, image)
    torch.testing.assert_close(AnySize(layer)(image)[..., 1:-1, 1:-1], whole[..., 1:-1, 1:-1])


def test_more_channels_mean_neighbours_and_a_variance():
    network = build("UNet", in_channels=5, out_channels=2)
    assert (network.context, network.has_variance) == (2, True)
    assert network(*inputs(32, 32, slices=5)).shape == network(*inputs(32, 32)).shape == (1, 2, 32, 32)


def test_even_an_untrained_network_keeps_the_mean():
    image, maps = inputs(128, 128)
    assert abs((build("SegResNet")(image, maps) - image).mean()) < 0.2


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("UNet", {"spatial_dims": 3}, "must be 2"),
        ("UNet", {"in_channels": 2}, "in_channels must be"),
        ("UNet", {"channels": [10**9, 4, 4]}, "over 4096"),
        ("BasicUNet", {"features": [4096] * 6}, "parameters"),
        ("DenseNet", {"block_config": [1], "init_features": 2}, "same size"),
        ("Transchex", {}, "spatial_dims"),
        ("unet", {}, "none of this MONAI's"),
    ],
)
def test_an_unfit_network_is_refused_with_the_cause(name, arguments, message):
    with pytest.raises(PslError, match=message):
        build(name, **arguments)
