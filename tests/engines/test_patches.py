import gc
import itertools

import numpy as np
import pytest
import torch

from monai_psl.engines import PatchDataset, ScanDataset
from monai_psl.engines.patch_source import PatchSource
from monai_psl.errors import PslError
from monai_psl.io import ArrayScan

CPU = torch.device("cpu")


def noise_scan(slices, rows=64, columns=64, seed=0):
    """Every pixel has a value of its own, so a patch shows where it came from."""
    return ArrayScan(np.random.default_rng(seed).normal(0, 30, (slices, rows, columns)).astype(np.float32))


def counted_values(batches, context):
    return {value for b in batches for value in b["image"][:, context, None][b["valid"] > 0].tolist()}


@pytest.mark.parametrize("slices", [1, 4, 24])
def test_held_out_pixels_are_never_learnt_from(slices):
    torch.manual_seed(0)
    scan = noise_scan(slices)
    _, first = np.unique(scan.array, return_counts=True)
    dataset = PatchDataset(ScanDataset([scan]), patch_px=32, batch_size=16, validation_batches=2)
    held = counted_values(dataset.held_out(1, CPU), 1)
    learnt = counted_values(itertools.islice(dataset.batches(1, CPU), 30), 1)
    assert len(learnt) > 3 * len(held) > 0
    assert len(held & learnt) <= (first > 1).sum()  # values that two pixels have by chance


def test_small_and_padded_slices_count_only_their_real_pixels():
    scan = noise_scan(4, 40, 50)
    scan.array[:, :, 45:] = np.nan
    batch = next(PatchDataset(ScanDataset([scan]), patch_px=64, batch_size=3).batches(2, CPU))
    assert batch["image"].shape == (3, 5, 64, 64)
    assert batch["noise"].shape[2:] == (4, 4)
    assert batch["image"].isfinite().all()
    assert batch["valid"].any()
    assert not batch["valid"][..., 40:, :].any()
    assert not batch["valid"][..., 45:].any()


def test_memory_is_bounded_and_every_scan_has_its_turn():
    torch.manual_seed(0)
    scans = [noise_scan(2, seed=seed) for seed in range(12)]
    batches = PatchDataset(ScanDataset(scans), batch_size=4, pool_megapixels=0.035).batches(0, CPU)
    seen = counted_values(itertools.islice(batches, 30), 0)
    gc.collect()
    assert sum(type(item) is PatchSource for item in gc.get_objects()) <= 4
    assert all(len(seen.intersection(scan.array.flat)) > 1000 for scan in scans)


def test_scans_without_noise_are_an_error():
    dataset = PatchDataset(ScanDataset([ArrayScan(np.zeros((2, 64, 64)))]))
    with pytest.raises(PslError, match="no noise could be measured"):
        dataset.held_out(0, CPU)
