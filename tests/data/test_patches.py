import gc
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import transforms

from monai_psl.data import HeldOutSlices, PatchDataset, TrainingScans
from monai_psl.data.alignment import transformed
from monai_psl.data.patch_source import PatchSource
from monai_psl.errors import PslError
from monai_psl.io import ArrayScan
from monai_psl.noise import MAP_CHANNELS, draw_noise, drawing_maps, measure_noise
from monai_psl.noise.field import DIRECTION
from monai_psl.transforms import FourPhased, RandPadCropd

SPATIAL = [
    transforms.RandFlipd("image", 1, spatial_axis=0),
    transforms.RandFlipd(["image", "label"], 1, spatial_axis=1),
    transforms.RandRotate90d("image", 1),
    transforms.RandRotate90d(["image", "label", "valid", "noise"], 1),
    transforms.RandSpatialCropd("image", (24, 40)),
    transforms.RandAffined("image", prob=1, rotate_range=1.0, padding_mode="border"),
    RandPadCropd(["image", "valid"], pad_px=3, value=[0, 0]),
]


def noise_scan(slices, rows=64, columns=64, seed=0):
    """Every pixel has a value of its own, so a patch shows where it came from."""
    return ArrayScan(np.random.default_rng(seed).normal(0, 30, (slices, rows, columns)).astype(np.float32))


def counted_values(samples, context):
    return {value for s in samples for value in s["image"][context, None][s["valid"] > 0].tolist()}


@pytest.mark.parametrize("slices", [1, 4, 70])
def test_held_out_pixels_are_never_learnt_from(slices):
    torch.manual_seed(0)
    scan = noise_scan(slices)
    _, counts = np.unique(scan.array, return_counts=True)
    scans = TrainingScans([scan])
    held = counted_values(HeldOutSlices(scans, context=1), 1)
    learnt = counted_values(itertools.islice(PatchDataset(scans, context=1, patch_px=32), 800), 1)
    assert len(learnt) > 2 * len(held) > 0
    assert len(held & learnt) <= (counts > 1).sum()  # values that two pixels have by chance


def test_small_and_padded_slices_count_only_their_real_pixels():
    scan = noise_scan(4, 40, 50)
    scan.array[:, :, 45:] = np.nan
    sample = next(iter(PatchDataset(TrainingScans([scan]), context=2, patch_px=64)))
    assert (sample["image"].shape, sample["noise"].shape[1:]) == ((5, 64, 64), (4, 4))
    assert sample["image"].isfinite().all()
    assert sample["valid"].any()
    assert not sample["valid"][:, 40:].any()
    assert not sample["valid"][..., 45:].any()


def test_memory_is_bounded_and_every_scan_has_its_turn():
    torch.manual_seed(0)
    scans = [noise_scan(2, seed=seed) for seed in range(12)]
    samples = iter(PatchDataset(TrainingScans(scans), batch_size=4, pool_megapixels=0.035))
    seen = counted_values(itertools.islice(samples, 120), 0)
    gc.collect()
    assert sum(type(item) is PatchSource for item in gc.get_objects()) <= 4
    assert all(len(seen.intersection(scan.array.flat)) > 1000 for scan in scans)


def test_scans_without_noise_are_an_error():
    with pytest.raises(PslError, match="no noise could be measured"):
        len(HeldOutSlices(TrainingScans([ArrayScan(np.zeros((2, 64, 64)))])))


@given(st.lists(st.sampled_from(SPATIAL), min_size=1, max_size=2), st.integers(0, 99))
def test_label_and_noise_follow_the_image_whichever_keys_a_transform_names(steps, seed):
    def ramp(rows, columns, cell_px=1):
        down, across = (cell_px * (torch.arange(size) + 0.5) for size in (rows, columns))
        return (down[:, None] + 3 * across)[None]

    image, noise = ramp(48, 64), ramp(3, 4, 16).repeat(MAP_CHANNELS, 1, 1)
    sample = {"image": image, "label": image + 7, "valid": torch.ones_like(image), "noise": noise}
    (moved,) = transformed(sample, [step.set_random_state(seed) for step in steps])
    valid = moved["valid"] > 0
    assert valid.float().mean() > 0.3
    assert (moved["label"] - moved["image"] - 7)[valid].abs().quantile(0.9) < 0.05
    assert moved["noise"].shape[1:] == tuple(-(-side // 16) for side in moved["image"].shape[1:])
    if valid[0, 8, 8]:
        assert moved["noise"][0, 0, 0] == pytest.approx(moved["image"][0, 7:9, 7:9].mean(), abs=25)


@pytest.mark.parametrize("step", [*SPATIAL[:3], transforms.RandRotated("image", (0.6, 0.6), prob=1)])
def test_turned_maps_describe_the_turned_image(step):
    white = 30 * torch.randn(1, 128, 128, generator=torch.Generator().manual_seed(0))
    image = white + white.roll((1, 2), (1, 2)) + white.roll(1, 2)
    noise = drawing_maps(image, measure_noise(image))[0]
    (moved,) = transformed({"image": image, "label": image, "valid": image, "noise": noise}, [step])
    told = moved["noise"][DIRECTION].mean((1, 2))
    for seen in (moved["image"][:, 24:-24, 24:-24], draw_noise(moved["noise"][None], (128, 128))[0]):
        assert torch.cosine_similarity(measure_noise(seen).direction.mean((0, 2, 3)), told, 0) > 0.9


def test_a_flip_that_is_listed_after_the_phases_does_not_scramble_them():
    def first_image(*steps):
        torch.manual_seed(0)
        dataset = PatchDataset(TrainingScans([noise_scan(1)]), transform=transforms.Compose(steps))
        return next(iter(dataset))["image"]

    phases = first_image(FourPhased("image"), SPATIAL[0])
    assert torch.equal(torch.pixel_shuffle(phases, 2), first_image().flip(1))
