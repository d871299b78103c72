import numpy as np
import pytest

from monai_psl.errors import ScanError
from monai_psl.io import check_hu, find_scan, find_scans, slice_axis, write_nifti
from tests.io.builders import body, stored_series


def stripped_head():
    hu = np.where(body() > -500, body() - 8, 0).clip(0)
    hu[0, 12, 16] = 100
    return hu


def bright_crop():
    hu = (body()[:, 8:16, 10:22] + 70).clip(38)
    hu[:, :2, :2] = 414
    return hu


@pytest.mark.parametrize(
    "hu", [stripped_head(), np.where(stripped_head() == 100, 640, stripped_head()), bright_crop()]
)
def test_a_stripped_head_or_a_crop_is_in_hu_in_every_form(tmp_path, hu):
    check_hu(hu)
    write_nifti(hu, tmp_path / "ct.nii")
    stored_series(tmp_path / "dicom", hu.astype("u2"), RescaleIntercept=0, RescaleType=...)
    for name in ("ct.nii", "dicom"):
        np.testing.assert_array_equal(find_scan(tmp_path / name).read(), hu)


@pytest.mark.parametrize(("floor_hu", "width_hu"), [(-160, 400), (-1024, 4096)])
def test_what_cannot_be_told_from_a_window_names_the_scale_that_means_hu(tmp_path, floor_hu, width_hu):
    hu = body() + np.linspace(0, 300, 32) * (body() > 0)
    path = write_nifti(((hu - floor_hu) * 255 / width_hu).clip(0, 255), tmp_path / "ct.nii", dtype="u1")
    assert "--scale 1 0" in find_scans(path).failed[0].reason
    assert find_scan(path, scale=(1, 0)).shape == body().shape


@pytest.mark.parametrize(
    ("values", "cause"), [((body() + 1024) / 1100, "0-1"), (body().T + 1024, r"HU \+ 1024")]
)
def test_an_array_gets_the_message_of_a_file_with_its_own_cure(values, cause):
    with pytest.raises(ScanError, match=f"not in HU.*{cause}.*; convert it$"):
        check_hu(values, cure="convert it")


@pytest.mark.parametrize("scale", [None, (1, -1024)])
@pytest.mark.parametrize("step", [1, 40])
def test_a_label_map_is_skipped_whatever_its_numbers_and_the_scale(tmp_path, scale, step):
    organs = np.arange(48).reshape(4, 3, 4).repeat(8, 1).repeat(8, 2) * step
    found = find_scans(write_nifti(organs, tmp_path / "organs.nii.gz"), scale=scale)
    assert not found.failed and "label map" in found.skipped[0].reason


@pytest.mark.parametrize(("spacing_mm", "axis"), [((0.7, 0.7, 2), 2), ((0.7, 0.7, 0.625), 2), ((1, 1, 1), 0)])
def test_an_arrays_spacing_decides_its_slice_axis(spacing_mm, axis):
    assert slice_axis((64, 64, 40), spacing_mm, default=0) == axis


def test_a_quiet_crop_of_water_is_in_hu_and_standard_scores_are_not():
    noise = np.random.default_rng(0).normal(size=(4, 32, 32))
    check_hu(np.rint(3 * noise))
    with pytest.raises(ScanError, match="normalised.*--scale 1 0"):
        check_hu(noise)
