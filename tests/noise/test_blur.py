import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from monai_psl.noise.blur import enlarged


@given(shape=st.tuples(*[st.integers(1, 5)] * 4), factor=st.sampled_from([2, 4, 16]))
def test_enlarging_is_bilinear_interpolation(shape, factor):
    images = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = functional.interpolate(images, scale_factor=factor, mode="bilinear")
    torch.testing.assert_close(enlarged(images, factor), expected)
