import bz2
import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from monai_psl.errors import ScanError
from monai_psl.io import Destination, find_scan, find_scans, is_written, write_nifti
from tests.io.builders import DENOISED, all_files, body, disk_full, process, read_back


def save_itk(path, values, compressed=False):
    image = sitk.GetImageFromArray(values, isVector=False)
    if values.ndim == 3:
        image.SetSpacing([0.5, 0.7, 3])
        image.SetOrigin([1, 2, 3])
        image.SetDirection([0, 1, 0, -1, 0, 0, 0, 0, 1])
    image["Note"] = "kept"
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, path, useCompression=compressed)
    return path


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("name", "dtype"), [("ct.nrrd", "i2"), ("ct.nhdr", "f4"), ("ct.mha", "f8"), ("ct.mhd", "i4")]
)
def test_nrrd_and_metaimage_come_back_in_their_own_format(tmp_path, name, dtype, compressed):
    path = save_itk(tmp_path / "in" / name, body().astype(dtype), compressed)
    found = find_scans(tmp_path / "in")
    (scan,) = found.scans
    assert not found.skipped and scan.pixel_mm == (0.7, 0.5)

    process(scan, tmp_path / "out", lambda hu: hu + 1)

    assert [file.name for file in all_files(tmp_path / "out")] == [
        file.name for file in all_files(path.parent)
    ]
    source, result = sitk.ReadImage(path), sitk.ReadImage(tmp_path / "out" / name)
    assert result.GetPixelID() == source.GetPixelID() and result["Note"] == "kept"
    for key in ("origin", "spacing", "direction"):
        np.testing.assert_allclose(result[key], source[key])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(result), body() + 1)
    assert is_written(scan, Destination(tmp_path / "out"), DENOISED)
    assert not find_scans(tmp_path / "out").scans


@pytest.mark.parametrize("shape", [(96, 32), (2, 2, 24, 32)])
def test_2d_and_4d_nrrd_keep_their_shape(tmp_path, shape):
    (output,) = process(save_itk(tmp_path / "ct.nrrd", body().reshape(shape)), tmp_path / "out")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(output)), body().reshape(shape))


@pytest.mark.parametrize("name", ["ct.nrrd", "ct.mha"])
def test_conversion_to_nifti_is_as_by_itk(tmp_path, name):
    path = save_itk(tmp_path / name, body())
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "expected.nii")
    result, expected = (
        nib.load(process(path, tmp_path / "out", format="nifti")[0]),
        nib.load(tmp_path / "expected.nii"),
    )
    np.testing.assert_allclose(result.affine, expected.affine, atol=1e-6)
    np.testing.assert_array_equal(result.get_fdata(), expected.get_fdata())


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("fault", ["cut", "inflated", "garbled"])
@pytest.mark.parametrize("name", ["ct.nrrd", "ct.mha"])
def test_damaged_files_are_refused(tmp_path, name, fault, compressed):
    path = save_itk(tmp_path / name, body(), compressed)
    data = path.read_bytes()
    sizes = {"inflated": b"32 24 5", "garbled": b"99999 99999 x"}
    path.write_bytes(data[:-50] if fault == "cut" else data.replace(b"32 24 4", sizes[fault]))
    with pytest.raises(ScanError, match=f"{name} is damaged"):
        find_scan(path).read()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["ct.nrrd", "ct.mhd"])
def test_a_full_disk_leaves_no_file(tmp_path, name, compressed):
    path = save_itk(tmp_path / name, body(), compressed)
    with disk_full(), pytest.raises(ScanError, match="cannot write to"):
        process(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "dtype", "pages"),
    [("a.png", "u1", 1), ("a.PNG", "u2", 1), ("a.tif", "u2", 3), ("a.tiff", "f4", 1)],
)
def test_grey_pictures_keep_their_depth_and_pages(tmp_path, name, dtype, pages):
    values = np.random.default_rng(0).integers(0, 256, (pages, 9, 11)).astype(dtype)
    first, *rest = map(Image.fromarray, values)
    first.save(tmp_path / name, append_images=rest, save_all=bool(rest))
    scan = find_scan(tmp_path, domain="grey")
    outputs = process(scan, tmp_path / "out", lambda grey: grey + 2)
    expected = (values + 2.0).clip(0, 255 if dtype == "u1" else None)
    np.testing.assert_array_equal(read_back(outputs, domain="grey"), expected)
    with Image.open(outputs[0]) as picture:
        assert np.asarray(picture).dtype == dtype
    assert is_written(scan, Destination(tmp_path / "out"), DENOISED)


def test_the_domain_decides_what_is_read(tmp_path):
    Image.new("RGB", (4, 4), (9, 9, 9)).save(tmp_path / "grey.png")
    Image.new("RGB", (4, 4), "red").save(tmp_path / "red.png")
    write_nifti(body(), tmp_path / "ct.nii")
    assert find_scan(tmp_path).label == "ct.nii"
    assert (find_scan(tmp_path, domain="grey").read() == 9).all()


def save_nrrd(path, values, *lines, pack=bytes):
    sizes = " ".join(map(str, values.shape[::-1]))
    head = ["NRRD0005", "type: short", f"dimension: {values.ndim}", f"sizes: {sizes}", "endian: big", *lines]
    path.write_bytes("\n".join([*head, "", ""]).encode() + pack(values.astype(">i2").tobytes()))
    return path


@pytest.mark.parametrize(
    "lines",
    [
        ["space: RAS", "space directions: (35,0,0) (0,35,0) (0,0,70)", 'space units: "um" "um" "um"'],
        ["spacings: 35 35 0.07", 'units: "µm" "microns" "mm"'],
    ],
)
def test_a_nrrds_units_are_read_and_kept(tmp_path, lines):
    scan = find_scan(save_nrrd(tmp_path / "ct.nrrd", body(), "encoding: raw", *lines))
    np.testing.assert_allclose([*scan.pixel_mm, scan.positions_mm[1]], [0.035, 0.035, 0.07])
    (output,) = process(scan, tmp_path / "out")
    assert all(line.encode() in output.read_bytes() for line in lines)
    converted = nib.load(process(scan, tmp_path / "out", format="nifti")[0])
    np.testing.assert_allclose(converted.header.get_zooms(), [0.035, 0.035, 0.07], rtol=1e-6)


@pytest.mark.parametrize(("kind", "axis"), [("list", 0), ("list", 3), ("time", 2), ("time", 3)])
def test_a_nrrds_list_or_time_axis_counts_its_volumes(tmp_path, kind, axis):
    kinds, directions = ["domain"] * 3, ["(1,0,0)", "(0,1,0)", "(0,0,3)"]
    kinds.insert(axis, kind)
    directions.insert(axis, "none")
    lines = [
        "encoding: raw",
        "space: LPS",
        f"kinds: {' '.join(kinds)}",
        f"space directions: {' '.join(directions)}",
    ]
    values = np.moveaxis(body(8).reshape(2, 4, 24, 32), 0, 3 - axis)
    scan = find_scan(save_nrrd(tmp_path / "ct.nrrd", values, *lines))
    assert scan.stacks == [range(4), range(4, 8)]
    np.testing.assert_array_equal(scan.read(), body(8))
    content = process(scan, tmp_path / "out", lambda hu: hu + 1)[0].read_bytes()
    assert content.endswith((values + 1).astype(">i2").tobytes()) and lines[2].encode() in content


@pytest.mark.parametrize(
    ("lines", "pack"),
    [
        (["encoding: bzip2"], bz2.compress),
        (["encoding: gzip", "byte skip: 3"], lambda data: gzip.compress(b"abc" + data)),
        (["encoding: raw", "line skip: 1"], lambda data: b"a line\n" + data),
        (["encoding: raw", "byte skip: -1"], lambda data: b"abc" + data),
        (["encoding: ascii"], lambda data: " ".join(map(str, np.frombuffer(data, ">i2"))).encode()),
    ],
)
def test_every_nrrd_encoding_gives_an_output_that_itk_reads(tmp_path, lines, pack):
    (output,) = process(save_nrrd(tmp_path / "ct.nrrd", body(), *lines, pack=pack), tmp_path / "out")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(output)), body())


def test_a_nrrd_with_no_spacing_is_not_made_nifti_and_one_in_colour_is_skipped(tmp_path):
    with pytest.raises(ScanError, match="no pixel spacing"):
        process(save_nrrd(tmp_path / "ct.nrrd", body(), "encoding: raw"), tmp_path / "ct.nii")
    path = save_nrrd(
        tmp_path / "rgb.nrrd", body()[..., :3], "encoding: raw", "kinds: RGB-color domain domain"
    )
    assert "one real number" in find_scans(path).skipped[0].reason
