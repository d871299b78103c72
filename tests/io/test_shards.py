import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.errors import UsageError
from monai_psl.io import Shard, find_scans, write_nifti
from monai_psl.io.archives import Archive
from monai_psl.io.voxels import VoxelScan
from tests.io.builders import body, process, series


@given(sizes=st.lists(st.integers(1, 1000), max_size=30), count=st.integers(1, 7))
def test_every_item_is_in_one_shard_and_loads_differ_by_one_item_at_most(sizes, count):
    taken = [Shard(index, count).takes(sizes) for index in range(count)]
    assert [sum(owners) for owners in zip(*taken, strict=True)] == [1] * len(sizes)
    loads = [sum(size for size, is_own in zip(sizes, own, strict=True) if is_own) for own in taken]
    assert max(loads) - min(loads) <= max(sizes, default=0)


@pytest.fixture
def cohort(tmp_path):
    for case in range(6):
        write_nifti(body(seed=case), tmp_path / f"{case}/ct.nii")
        write_nifti(body() > 0, tmp_path / f"{case}/mask.nii")
    return tmp_path


def entries(found):
    return [*(scan.label for scan in found.scans), *found.skipped, *found.failed]


def test_shards_together_find_what_one_run_finds_though_outputs_appear_between_them(cohort):
    series(cohort / "dicom")
    write_nifti(body() + 1024, cohort / "raw.nii")
    (cohort / "cut.nii").write_bytes(b"cut")
    shutil.make_archive(cohort / "packed", "zip", cohort / "0")
    whole, parts = entries(find_scans(cohort)), []
    for index in range(3):
        found = find_scans(cohort, shard=Shard(index, 3))
        parts += [entry for entry in entries(found) if "/out/" not in str(entry)]
        for scan in found.scans:
            process(scan, cohort / "out")
    assert Counter(parts) == Counter(whole)


def test_a_shard_has_its_share_of_ct_among_masks_and_reads_only_its_own_pixels(cohort, monkeypatch):
    read, original = set(), VoxelScan._read
    monkeypatch.setattr(VoxelScan, "_read", lambda scan, *more: read.add(scan.path) or original(scan, *more))
    found = find_scans(cohort, shard=Shard(1, 2))
    assert (len(found.scans), len(found.skipped), found.elsewhere) == (3, 3, 6)
    assert read == {*(scan.source for scan in found.scans), *(skip.path for skip in found.skipped)}


@pytest.mark.parametrize(("folders", "opened_by_each"), [("012345", 2), (".", 1)])
def test_many_archives_are_dealt_unopened_and_one_is_split(
    cohort, tmp_path_factory, monkeypatch, folders, opened_by_each
):
    home, opened, members = tmp_path_factory.mktemp("archives"), [], Archive.members
    for number, folder in enumerate(folders):
        shutil.make_archive(home / str(number), "gztar", cohort / folder)
    monkeypatch.setattr(Archive, "members", lambda archive: opened.append(archive) or members(archive))
    shards = [find_scans(home, shard=Shard(index, 3)).scans for index in range(3)]
    assert [len(scans) for scans in shards] == [2, 2, 2] and len(opened) == 3 * opened_by_each
    assert len({scan.label for scans in shards for scan in scans}) == 6


def test_a_shard_is_spelt_from_zero_and_splits_among_processes():
    assert Shard.parse("1/4").split(1, 2) == Shard(3, 8)
    for text in ("4/4", "-1/4", "0/0", "1", "a/b"):
        with pytest.raises(UsageError, match="I/N"):
            Shard.parse(text)
