import nibabel as nib
import numpy as np
import pytest
from monai.data import list_data_collate
from monai.transforms import LoadImage, LoadImaged, Orientation, SaveImage

from monai_psl.errors import UsageError
from monai_psl.io import write_nifti
from monai_psl.io.monai_io import DerivedScanWriter, ScanReader
from tests.io.builders import body, read_back, series


def load(path, **options):
    return LoadImage(reader=ScanReader(**options), ensure_channel_first=True)(path)


def saver(folder, suffix):
    return SaveImage(
        folder, output_ext=suffix, writer=DerivedScanWriter, separate_folder=False, print_log=False
    )


def test_a_series_loads_as_monai_loads_the_same_scan_from_nifti(tmp_path):
    series(tmp_path / "dicom", InstanceNumber=lambda index: 9 - index)
    expected = LoadImage(ensure_channel_first=True)(write_nifti(body(), tmp_path / "ct.nii"))
    image = load(tmp_path / "dicom")
    np.testing.assert_array_equal(image, expected)
    np.testing.assert_allclose(image.affine, expected.affine, atol=1e-6)


def test_two_series_are_never_merged(tmp_path):
    series(tmp_path / "a", SeriesNumber=1)
    series(tmp_path / "b", body(seed=1), SeriesNumber=2)
    with pytest.raises(UsageError, match="2 scans"):
        load(tmp_path)
    np.testing.assert_array_equal(load(tmp_path, series=2)[0], body(seed=1).T)


def test_images_collate(tmp_path):
    series(tmp_path)
    data = LoadImaged("image", reader=ScanReader())({"image": tmp_path})
    assert list_data_collate([data, data])["image"].shape == (2, 32, 24, 4)


def test_save_image_writes_a_derived_series(tmp_path):
    paths = series(tmp_path / "in", ImagePositionPatient=lambda index: [0, 0, index % 2])
    image = load(paths)
    assert image.shape == (2, 32, 24, 2)
    saver(tmp_path / "out", ".dcm")(image + 3)
    np.testing.assert_array_equal(read_back(tmp_path / "out"), body() + 3)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_nifti_keeps_its_voxel_order_both_ways(tmp_path, axis):
    values, affine = np.moveaxis(body().T, 2, axis), np.diag([*np.insert([1, 1], axis, 5), 1.0])
    nib.save(nib.Nifti1Image(values, affine), tmp_path / "ct.nii")
    image = load(tmp_path / "ct.nii")
    np.testing.assert_array_equal(image[0], values)
    np.testing.assert_array_equal(image.affine, affine)
    saver(tmp_path / "out", ".nii.gz")(image + 3)
    np.testing.assert_array_equal(nib.load(tmp_path / "out/ct_trans.nii.gz").get_fdata(), values + 3)


def test_an_image_that_left_its_grid_is_refused(tmp_path):
    series(tmp_path / "in")
    with pytest.raises(RuntimeError, match="no longer on its source's grid"):
        saver(tmp_path / "out", ".dcm")(Orientation("RAS", labels=None)(load(tmp_path / "in")))
