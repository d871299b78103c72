import gzip
import io
import pickle
import shutil
import tarfile
import tempfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.errors import ScanError
from monai_psl.io import Destination, archives, find_scan, find_scans, is_written, write_nifti
from monai_psl.io.streams import Inflater
from tests.io.builders import DENOISED, all_files, body, disk_full, process, read_back, series

PACKINGS = ["zip", "tar", "gztar", "bztar", "xztar"]


def pack(folder, base, packing="zip"):
    return type(base)(shutil.make_archive(base, packing, folder))


def with_members(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members:
                archive.writestr(zipfile.ZipInfo(name), content)
        return path
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def names(folder):
    return [path.relative_to(folder).as_posix() for path in all_files(folder)]


@pytest.fixture
def export(tmp_path):
    series(tmp_path / "export/Zoë/1", body(seed=1))
    write_nifti(body(seed=2), tmp_path / "export/ct.nii.gz")
    (tmp_path / "export/raw.mhd").write_text(
        "ObjectType = Image\nDimSize = 32 24 4\nElementType = MET_FLOAT\nElementDataFile = raw.raw\n"
    )
    body(seed=3).tofile(tmp_path / "export/raw.raw")
    return tmp_path / "export"


@pytest.mark.parametrize("packing", PACKINGS)
def test_an_archives_scans_come_out_as_if_unpacked_in_a_folder_of_its_name(export, tmp_path, packing):
    (export / "LICENSE").write_text("Free")
    archive = pack(export, tmp_path / "in/site.1", packing)
    found = find_scans(archive)
    assert not found.failed and [skip.path for skip in found.skipped] == [archive / "LICENSE"]
    for scan in found.scans:
        process(pickle.loads(pickle.dumps(scan)), tmp_path / "out", lambda hu: hu + 1)
    assert names(tmp_path / "out") == [f"site.1/{name}" for name in names(export) if name != "LICENSE"]
    for seed, name in enumerate(["Zoë", "ct.nii.gz", "raw.mhd"], start=1):
        np.testing.assert_array_equal(read_back(tmp_path / "out/site.1" / name), body(seed=seed) + 1)
    unpacked = find_scans(export).scans
    assert all(is_written(scan, Destination(tmp_path / "out/site.1"), DENOISED) for scan in unpacked)


def test_archives_and_a_folder_of_one_name_stay_apart(export, tmp_path):
    for packing in ("zip", "gztar"):
        pack(export, export, packing)
    for scan in find_scans(tmp_path).scans:
        process(scan, tmp_path / "out", overwrite=True)
    folders = ["export", "export.tar.gz", "export.zip"]
    assert names(tmp_path / "out") == [f"{folder}/{name}" for folder in folders for name in names(export)]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_no_member_leaves_the_output_or_replaces_another(tmp_path, name):
    spellings = ["../../ct.nii", f"{tmp_path}/abs.nii", "..\\..\\w.nii", "ct.nii", "ct.nii", "CT.nii"]
    scans = [write_nifti(body(seed=seed), tmp_path / "made.nii").read_bytes() for seed in range(6)]
    archive = with_members(tmp_path / name, zip(spellings, scans, strict=True))
    before = all_files(tmp_path)
    outputs = [process(scan, tmp_path / "x/y/out", overwrite=True)[0] for scan in find_scans(archive).scans]
    assert (
        sorted(set(all_files(tmp_path)) - set(before)) == sorted(outputs) == all_files(tmp_path / "x/y/out/a")
    )
    for seed, output in enumerate(outputs):
        np.testing.assert_array_equal(read_back(output), body(seed=seed))


def test_a_link_is_followed_only_to_another_member(tmp_path):
    outside = write_nifti(body(), tmp_path / "outside.nii")
    members = [(".git/x", outside.read_bytes()), ("a/ct.nii", "../.git/x"), ("leak.nii", str(outside))]
    found = find_scans(with_members(tmp_path / "set.tar", members))
    assert [scan.label for scan in found.scans] == ["set/a/ct.nii"]
    assert {skip.path.name for skip in found.skipped} == {"x", "leak.nii"}


@pytest.mark.parametrize("packing", PACKINGS)
def test_an_archive_that_is_cut_short_fails_whole_by_name(export, tmp_path, packing):
    archive = pack(export, tmp_path / "in/site", packing)
    write_nifti(body(), tmp_path / "in/ct.nii")
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 1024 * 512])
    found = find_scans(tmp_path / "in")
    assert [scan.label for scan in found.scans] == ["ct.nii"]
    assert [skip.path for skip in found.failed] == [archive] and "damaged" in found.failed[0].reason


def test_a_flipped_bit_in_a_zip_member_fails_its_scan(tmp_path):
    content = write_nifti(body(8, 256, 512), tmp_path / "ct.nii").read_bytes()
    archive = with_members(tmp_path / "a.zip", [("ct.nii", content)])
    data = bytearray(archive.read_bytes())
    data[-1000] ^= 1
    archive.write_bytes(data)
    with pytest.raises(ScanError, match="ct.nii is damaged"):
        process(archive, tmp_path / "out")


def test_an_archive_that_expands_past_the_limit_is_refused_from_its_headers(tmp_path):
    entry = tarfile.TarInfo("ct.nii")
    entry.size = 300 << 20
    (tmp_path / "a.tgz").write_bytes(gzip.compress(entry.tobuf() + bytes(10_000)))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for name in "ab":
            archive.writestr(name, b"")
            archive.getinfo(name).file_size = 150 << 20
    assert ["limit of 100 times" in skip.reason for skip in find_scans(tmp_path).failed] == [True, True]


def test_what_cannot_be_opened_is_named_and_a_workbook_is_one_skip(tmp_path):
    with zipfile.ZipFile(tmp_path / "locked.zip", "w") as archive:
        archive.writestr("ct.nii", b"secret")
        archive.getinfo("ct.nii").flag_bits |= 1
    with_members(tmp_path / "outer.tar", [("inner.zip", (tmp_path / "locked.zip").read_bytes())])
    with_members(tmp_path / "a.zip", [("[Content_Types].xml", b"<a/>"), ("b", b"b")]).rename(
        tmp_path / "a.xlsx"
    )
    found = find_scans(tmp_path)
    assert "password" in found.failed[0].reason
    assert [skip.path.name for skip in found.skipped] == ["a.xlsx", "inner.zip"]


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_one_scan_at_a_time_is_unpacked_and_not_into_memory(tmp_path, packing, monkeypatch):
    for seed in range(4):
        size = write_nifti(body(32, 128, 128, seed), tmp_path / f"in/{seed}.nii").stat().st_size
    archive, files = pack(tmp_path / "in", tmp_path / "a", packing), []
    monkeypatch.setattr(archives, "_IN_MEMORY_BYTES", 1)
    make = tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **kind: files.append(make(**kind)) or files[-1])
    scans = find_scans(archive).scans
    tracemalloc.start()
    for scan in scans:
        scan.read(0, 1)
        assert [file.seek(0, 2) for file in files if not file.closed] == [size]
        scan.close()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * size and all(file.closed for file in files)
    with disk_full(), pytest.raises(ScanError, match="TMPDIR"):
        scans[0].read()


def test_an_archive_that_is_replaced_during_the_run_fails_by_name(export, tmp_path):
    scan = find_scan(pack(export / "Zoë", tmp_path / "a"))
    pack(export, tmp_path / "a")
    with pytest.raises(ScanError, match="a.zip changed"):
        scan.read()


@given(
    cuts=st.lists(st.integers(0, 200_000), max_size=2),
    reads=st.lists(st.tuples(st.integers(0, 210_000), st.integers(0, 90_000)), max_size=6),
)
def test_joined_gzip_streams_can_be_read_in_any_order(cuts, reads):
    content = np.random.default_rng(0).integers(0, 4, 200_000, "u1").tobytes()
    ends = [0, *sorted(cuts), len(content)]
    packed = b"".join(gzip.compress(content[a:b], 1) for a, b in zip(ends, ends[1:], strict=False))
    stream = io.BufferedReader(Inflater(io.BytesIO(packed), bookmark_bytes=10_000))
    for start, size in reads:
        stream.seek(start)
        assert stream.read(size) == content[start : start + size]
