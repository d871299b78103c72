import gzip
import pickle

import nibabel as nib
import numpy as np
import pytest

from monai_psl.io import Derivation, find_scan, find_scans, write_nifti
from tests.io.builders import body, process, read_back


def save(path, values, spacing_mm=(0.7, 0.7, 3), kind=nib.Nifti1Image, header=None):
    image = kind(values, np.diag([*spacing_mm, 1]), header, dtype=values.dtype)
    path.parent.mkdir(exist_ok=True)
    nib.save(image, path)
    return path


def unscaled(path):
    return np.asarray(nib.load(path).dataobj.get_unscaled())


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<u2", "<i4", "<f4", "<f8"])
def test_the_header_extensions_and_scaling_are_kept(tmp_path, name, kind, dtype):
    stored = ((body().T + 1024) * 2).astype(dtype)
    image = kind(stored, None, kind.header_class(endianness=dtype[0]), dtype=dtype)
    image.set_qform(np.diag([-0.7, 0.7, 3, 1]), code=1)
    image.set_sform(np.array([[0, 0.7, 0.1, 5], [0.7, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]]), code=4)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_slope_inter(0.5, -1024)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"kept"))
    nib.save(image, tmp_path / name)
    np.testing.assert_array_equal(find_scan(tmp_path / name).read(), body())

    (output,) = process(tmp_path / name, tmp_path / "out", lambda hu: hu + 1.5)

    before, after = nib.load(tmp_path / name), nib.load(output)
    after.header["descrip"] = ""
    assert after.header.binaryblock == before.header.binaryblock
    assert after.header.extensions == before.header.extensions
    assert (after.dataobj.slope, after.dataobj.inter) == (0.5, -1024)
    np.testing.assert_array_equal(unscaled(output), stored + 3)


def test_float64_comes_back_exact_and_nan_does_not_spread(tmp_path):
    values = body(1, 97, 131).T + np.random.default_rng(0).random((131, 97, 1))
    values[5, 5] = np.nan
    (output,) = process(save(tmp_path / "ct.nii", values), tmp_path / "out", np.nan_to_num)
    np.testing.assert_array_equal(unscaled(output), values)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_4d_files_go_volume_by_volume_along_whichever_axis_has_the_slices(tmp_path, name, axis):
    values = np.moveaxis(body(8).reshape(2, 4, 24, 32).T, 2, axis).astype("i2")
    scan = find_scan(save(tmp_path / name, values, np.insert([0.7, 0.7], axis, 3)))
    assert scan.stacks == [range(4), range(4, 8)]
    assert scan.positions_mm.tolist() == [0, 3, 6, 9] * 2
    np.testing.assert_array_equal(scan.read(2, 7), body(8)[2:7])
    (output,) = process(pickle.loads(pickle.dumps(scan)), tmp_path / "out", lambda hu: hu + 1)
    np.testing.assert_array_equal(unscaled(output), values + 1)
    scan.close()


@pytest.mark.parametrize(
    ("size", "spacing_mm", "shape"),
    [
        ((96, 64, 64), (1, 1, 1), (64, 64, 96)),
        ((3, 64, 64), (1, 1, 1), (3, 64, 64)),
        ((20, 30, 40), (0.5, 0.7, 0.7), (20, 40, 30)),
        ((20, 30, 40), (1, 1, 1), (40, 30, 20)),
        ((32, 32, 10), (0.7, 1, 1), (10, 32, 32)),
        ((32, 24), (1, 1, 1), (1, 24, 32)),
    ],
)
def test_the_slice_axis_is_found_without_thick_slices(tmp_path, size, spacing_mm, shape):
    assert find_scan(save(tmp_path / "ct.nii", np.full(size, -1000, "i2"), spacing_mm)).shape == shape


def test_spacing_in_metres_is_read_as_mm(tmp_path):
    header = nib.Nifti1Header()
    header.set_xyzt_units("meter")
    scan = find_scan(save(tmp_path / "ct.nii", body().T, (0.001, 0.001, 0.003), header=header))
    np.testing.assert_allclose([*scan.pixel_mm, scan.positions_mm[1]], [1, 1, 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        ((1100, -1024), "0-1"),
        ((1100 / 255, -1024), "0-255"),
        ((1, -1024), "HU + 1024"),
        ((0.05, -1500), "uncalibrated"),
    ],
)
def test_other_scales_are_named_and_can_be_given(tmp_path, scale, cause):
    values = (body().T - scale[1]) / scale[0]
    path = save(tmp_path / "ct.nii.gz", values)
    (failure,) = find_scans(path).failed
    assert cause in failure.reason and "--scale" in failure.reason
    scan = find_scan(path, scale=scale)
    np.testing.assert_allclose(scan.read(), body(), atol=1e-3)
    (output,) = process(scan, tmp_path / "out", lambda hu: hu + 10)
    np.testing.assert_allclose(unscaled(output), values + 10 / scale[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("padding", [-2000, -2000 + 1024])
def test_hu_plus_1024_is_named_despite_padding_and_negative_noise(tmp_path, padding):
    values = body() + np.random.default_rng(0).normal(1024, 40, body().shape)
    values[:, :4, :4] = padding
    assert "HU + 1024" in find_scans(write_nifti(values, tmp_path / "ct.nii")).failed[0].reason


@pytest.mark.parametrize(
    "hu",
    [
        body()[:, 8:16, 10:22],
        body()[:, 8:16, 10:22] + 60,
        body().clip(-175, 250),
        body() * 0,
        body() * 0 + 40,
    ],
    ids=["crop", "bright crop", "windowed", "zero", "constant"],
)
def test_hu_without_air_is_read_as_it_is(tmp_path, hu):
    np.testing.assert_array_equal(find_scan(write_nifti(hu, tmp_path / "ct.nii")).read(), hu)


def test_a_label_map_is_skipped(tmp_path):
    found = find_scans(write_nifti(body() > -500, tmp_path / "labels.nii.gz", dtype="u1"))
    assert not found.failed and "label map" in found.skipped[0].reason


def test_a_file_is_known_by_content_and_compressed_by_name(tmp_path):
    plain = write_nifti(body(), tmp_path / "ct.nii")
    (tmp_path / "blob").write_bytes(gzip.compress(plain.read_bytes()))
    (output,) = process(tmp_path / "blob", tmp_path / "result.nii")
    np.testing.assert_array_equal(unscaled(output).T, body())
    np.testing.assert_array_equal(read_back(process(tmp_path / "blob", tmp_path / "out")), body())


def test_uncertainty_is_float_beside_the_output_and_is_no_input(tmp_path):
    path = write_nifti(body(), tmp_path / "ct.nii.gz")
    (output,) = process(path, tmp_path / "out/x.nii.gz", lambda hu: hu * 0 + 2.25, Derivation("uncertainty"))
    assert output == tmp_path / "out/x_uncertainty.nii.gz"
    assert (nib.load(output).get_fdata() == 2.25).all()
    np.testing.assert_array_equal(nib.load(output).affine, nib.load(path).affine)
    assert not find_scans(output, include_own_output=True).scans
