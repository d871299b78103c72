import gzip
import struct
import tarfile
import tracemalloc
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from monai_psl.errors import ScanError
from monai_psl.io import find_scan, find_scans, write_nifti
from monai_psl.io.dicom.files import file_meta
from tests.io.builders import body, edit, enhanced, process, series
from tests.io.test_transfer_syntaxes import ENCODERS, compress


@pytest.mark.parametrize("kept_bytes", [0, 100, 140, 300, 420, 700, 950, -1000, -1])
def test_a_truncated_slice_fails_its_series_by_name_and_no_other(tmp_path, kept_bytes):
    broken = series(tmp_path / "a")[1]
    series(tmp_path / "b")
    broken.write_bytes(broken.read_bytes()[:kept_bytes])
    found = find_scans(tmp_path)
    assert [scan.label for scan in found.scans] == ["b/series-1"]
    (failure,) = found.failed
    assert failure.path == broken and "0002.dcm is damaged" in failure.reason


def test_a_slice_cut_anywhere_leaves_no_partial_series(tmp_path):
    broken = series(tmp_path, body(3, 4, 4))[1]
    whole = broken.read_bytes()
    for kept_bytes in range(0, len(whole), 7):
        broken.write_bytes(whole[:kept_bytes])
        found = find_scans(tmp_path)
        assert not found.scans and found.failed, kept_bytes


def test_a_truncated_compressed_slice_fails_before_any_work(tmp_path):
    (path,) = series(tmp_path, body(1))
    compress(path, uid.JPEGLSLossless, ENCODERS[uid.JPEGLSLossless])
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in find_scans(path).failed[0].reason


@pytest.mark.parametrize(
    "values",
    [
        {"Rows": 65535, "Columns": 65535},
        {"NumberOfFrames": 2**31 - 1},
        {"Rows": 4096},
        {"Rows": 20},
        {"RescaleSlope": 0},
    ],
)
def test_a_dicom_header_that_its_file_belies_is_refused(tmp_path, values):
    edit(series(tmp_path, body(1))[0], **values)
    assert "damaged" in find_scans(tmp_path).failed[0].reason


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("size", [(32767, 32767, 32767), (4096, 4096, 1000), (32, 24, 5), (32, -24, 4)])
def test_a_nifti_header_that_its_file_belies_is_refused_before_allocating(tmp_path, name, size):
    data = bytearray(write_nifti(body(), tmp_path / "whole.nii").read_bytes())
    struct.pack_into("<3h", data, 42, *size)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    tracemalloc.start()
    with pytest.raises(ScanError, match="damaged"):
        find_scan(tmp_path / name)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


def test_millions_of_tiny_slices_are_refused(tmp_path):
    data = bytearray(write_nifti(body(), tmp_path / "ct.nii").read_bytes())
    struct.pack_into("<6h", data, 40, 5, 1, 1, 1, 2000, 2000)
    (tmp_path / "ct.nii").write_bytes(gzip.compress(data))
    assert "claims 2000 x 2000 x 1 x 1 x 1" in find_scans(tmp_path).failed[0].reason


def test_a_flipped_bit_in_gzip_is_noticed(tmp_path):
    plain = write_nifti(body(4, 400, 400), tmp_path / "ct.nii").read_bytes()
    data = bytearray(gzip.compress(plain, compresslevel=0))
    data[-100] ^= 1
    (tmp_path / "ct.nii.gz").write_bytes(data)
    with pytest.raises(ScanError, match="damaged"):
        find_scan(tmp_path / "ct.nii.gz").read()


@pytest.fixture(scope="module")
def specimens(tmp_path_factory):
    folder, hu = tmp_path_factory.mktemp("specimens"), body(2, 16, 16)
    enhanced(folder / "enhanced", hu, [0, 1])
    for name in ("ct.nii", "ct.nii.gz"):
        write_nifti(hu, folder / name)
    header = "type: float\nsizes: 16 16 2\nspace directions: (1,0,0) (0,1,0) (0,0,2)\nencoding: gzip"
    (folder / "ct.nrrd").write_bytes(f"NRRD0004\n{header}\n\n".encode() + gzip.compress(hu.tobytes()))
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / "enhanced", "ct")
    with tarfile.open(folder / "a.tgz", "w:gz") as archive:
        archive.add(folder / "ct.nii", "ct.nii")
    for syntax in (*ENCODERS, uid.RLELossless, uid.ExplicitVRLittleEndian):
        path = series(folder, hu[:1])[0].rename(folder / syntax.keyword)
        if syntax in ENCODERS:
            compress(path, syntax, ENCODERS[syntax])
        elif syntax == uid.RLELossless:
            dataset = pydicom.dcmread(path)
            dataset.compress(syntax)
            dataset.save_as(path)
    return sorted(folder.iterdir())


@settings(max_examples=300)
@given(seed=st.integers(0, 2**32))
def test_random_damage_gives_a_message_or_a_scan_and_nothing_else(specimens, tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("damaged")
    specimen = specimens[rng.integers(len(specimens))]
    data = bytearray(specimen.read_bytes())
    for place in rng.integers(0, len(data), rng.integers(1, 6)):
        data[place] = rng.choice([0, 255, 127, rng.integers(256)])
    (folder / specimen.name).write_bytes(data)
    found = find_scans(folder)
    assert found.scans or found.skipped or found.failed
    for scan in found.scans:
        for format in (None, "nifti"):
            with suppress(ScanError):
                process(scan, folder / str(format), lambda hu: hu + 1, format=format)


def test_a_deflated_file_that_expands_past_the_limit_is_refused_in_little_memory(tmp_path):
    meta = file_meta(uid.CTImageStorage, "1.2.3").replace(
        b"\x14\x001.2.840.10008.1.2.1\0", b"\x16\x001.2.840.10008.1.2.1.99"
    )
    packer = zlib.compressobj(wbits=-15)
    megabyte = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "ct.dcm").write_bytes(meta + megabyte * 2000 + packer.flush())
    tracemalloc.start()
    (failure,) = find_scans(tmp_path).failed
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "ct.dcm is too large" in failure.reason and peak_bytes < 30e6
