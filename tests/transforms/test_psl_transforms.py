import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_psl.transforms import FourPhase, FourPhased, NormalizeHU, NormalizeHUd, RandPadCrop, RandPadCropd

TYPES = [np.asarray, torch.as_tensor, MetaTensor]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("kind", TYPES)
def test_normalization_is_the_papers_and_does_not_clip(kind):
    hu = kind(np.array([[[-3024, -1000, 0, 8000]]], dtype=np.int16))
    assert NormalizeHU()(hu).flatten().tolist() == pytest.approx([-1.012, 0, 0.5, 4.5])


@pytest.mark.parametrize("kind", TYPES)
def test_each_phase_is_every_other_pixel(kind):
    image = ramp(2, 4, 6, 3)
    phases = FourPhase()(kind(image))
    for index, (channel, a, b) in enumerate(np.ndindex(2, 2, 2)):
        np.testing.assert_array_equal(phases[index], image[channel, a::2, b::2])


@given(st.lists(st.integers(2, 9), min_size=2, max_size=3))
def test_a_composed_chain_inverts_at_any_size(size):
    image = MetaTensor(ramp(1, *size), affine=torch.diag(torch.tensor([0.5, 0.7, 3, 1])))
    chain = Compose([NormalizeHUd("image"), FourPhased("image")])
    forward = chain({"image": image, "other": 1})
    assert forward["image"].affine.diag().tolist() == pytest.approx([1, 1.4, 3, 1])
    back = chain.inverse(forward)
    torch.testing.assert_close(back["image"].as_tensor(), image.as_tensor(), atol=1e-3, rtol=0)
    torch.testing.assert_close(back["image"].affine, image.affine)
    assert back["other"] == 1
    assert back["image"].applied_operations == image.applied_operations == []


@pytest.mark.parametrize("kind", TYPES)
def test_pad_crop_shifts_and_fills_with_air(kind):
    image, shifter = ramp(1, 20, 24), RandPadCrop(pad_px=4).set_random_state(0)
    moved = shifter(kind(image))
    top, left = (4 + shift for shift in shifter.shift)
    padded = np.pad(image, ((0, 0), (4, 4), (4, 4)), constant_values=-1000)
    assert shifter.shift != (0, 0)
    assert type(moved) is type(kind(image))
    np.testing.assert_array_equal(moved, padded[:, top : top + 20, left : left + 24])


def test_pad_crop_keeps_each_pixel_in_its_place_in_the_world():
    image, shifter = MetaTensor(ramp(1, 20, 24, 2)), RandPadCrop(pad_px=4).set_random_state(0)
    moved = shifter(image)
    x, y, z, _ = (moved.affine @ torch.tensor([10.0, 10, 1, 1]).double()).long()
    assert moved[0, 10, 10, 1] == image[0, x, y, z]
    assert torch.equal(image.affine, torch.eye(4).double())


def test_pad_crop_moves_all_keys_together_and_follows_a_seed():
    data = {"image": torch.ones(1, 9, 9), "valid": torch.ones(1, 9, 9)}
    chain = Compose([RandPadCropd(["image", "valid"], pad_px=4, value=[-1000, 0])])
    first, second = (chain.set_random_state(3)(data) for _ in range(2))
    assert not first["valid"].all()
    assert torch.equal(first["image"] == -1000, first["valid"] == 0)
    assert torch.equal(first["image"], second["image"])
