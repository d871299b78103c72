"""What the network of format 1 models does without learning. tests/workflow has stored ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.networks import CPSLNet


@pytest.fixture(scope="module")
def network():
    return CPSLNet((8, 8, 8, 8), (0, 0, 0, 1), (0, 0, 0)).requires_grad_(False)


def white(*shape):
    return 20 * torch.randn(shape, generator=torch.Generator().manual_seed(0))


@given(rows=st.integers(1, 50), columns=st.integers(1, 50), slices=st.sampled_from([1, 5]))
def test_any_size_comes_back_with_a_variance(network, rows, columns, slices):
    pred = network(white(1, slices, rows, columns))
    assert pred.shape == (1, 2, rows, columns)
    assert pred.isfinite().all()
    assert (pred[:, 1] >= 0).all()


def test_neighbours_are_averaged_in_only_where_they_agree(network):
    image = white(1, 5, 96, 96)
    image[:, 2, :, 64:] += 300
    estimate = network(image)[0, 0]
    assert estimate[:, :48].std() < 11
    assert estimate[:, 72:].mean() == pytest.approx(300, abs=3)
