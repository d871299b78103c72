import nibabel as nib
import numpy as np
import pydicom
import pytest

from monai_psl.errors import ScanError
from monai_psl.io import Derivation, find_scan
from tests.io.builders import all_files, body, pixels, process, read_back, series

GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "InstanceNumber")


def along_z(*positions_mm):
    return {"ImagePositionPatient": lambda index: [0, 0, positions_mm[index]]}


REGULAR = {
    "rounded": along_z(0, 0.6, 1.3, 1.9),
    "descending": along_z(9, 6, 3, 0),
    "non-square": {"PixelSpacing": [0.5, 0.8]},
    "coronal": {
        "ImageOrientationPatient": [1, 0, 0, 0, 0, -1],
        "ImagePositionPatient": lambda i: [5, 2 * i, 7],
    },
}
IRREGULAR = {
    "uneven slice spacing or a gap": along_z(0, 2.5, 5, 10),
    "uneven": along_z(0, 1.2, 1.9, 3),
    "gantry tilt": {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, -0.28]},
    "differ in orientation": {"ImageOrientationPatient": lambda i: [1, 0, 0, 0, int(i > 0), int(i == 0)]},
    "different lengths": along_z(0, 1, 2, 2),
    "no position": {"ImagePositionPatient": ...},
}


@pytest.mark.parametrize("number", [..., None, lambda index: [3, 1, 4, 2][index]])
def test_slices_are_ordered_by_position(tmp_path, number):
    series(tmp_path, InstanceNumber=number, **along_z(6, 0, 4, 2))
    scan = find_scan(tmp_path)
    np.testing.assert_array_equal(scan.read(), body()[[1, 3, 2, 0]])
    assert scan.positions_mm.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (along_z(0, 1, 2, 0, 1, 2), [0, 1, 2, 3, 4, 5]),
        (along_z(0, 0, 1, 1, 2, 2), [0, 2, 4, 1, 3, 5]),
        (along_z(0, 1, 2, 0.01, 0.98, 2), [0, 1, 2, 3, 4, 5]),
        (along_z(0, 1, 2, 0.5, 2.5, 4.5) | {"SliceThickness": lambda i: 1 + i // 3}, [0, 1, 2, 3, 4, 5]),
        (
            along_z(0, 0, 1, 1, 2, 2) | {"AcquisitionNumber": [1, 2, 2, 1, 1, 2].__getitem__},
            [0, 3, 4, 1, 2, 5],
        ),
        (along_z(0, 1, 2, 0.3, 1.3, 2.3) | {"AcquisitionNumber": lambda i: i // 3}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_two_phases_are_two_stacks_and_every_instance_comes_back(tmp_path, values, order):
    sources = series(tmp_path / "in", body(6), ContentTime=lambda index: f"12000{index}", **values)
    scan = find_scan(tmp_path / "in")
    assert scan.stacks == [range(3), range(3, 6)]
    np.testing.assert_array_equal(scan.read(), body(6)[order])
    process(scan, tmp_path / "out")
    outputs = all_files(tmp_path / "out")
    np.testing.assert_array_equal(pixels(outputs), pixels(sources))
    assert [pydicom.dcmread(path).ContentTime for path in outputs] == [f"12000{index}" for index in range(6)]


def test_the_rotations_of_a_step_and_shoot_scan_are_one_stack(tmp_path):
    series(tmp_path, AcquisitionNumber=lambda index: index // 2)
    assert find_scan(tmp_path).stacks == [range(4)]


@pytest.mark.parametrize("name", [*REGULAR, *IRREGULAR])
def test_geometry_is_untouched(tmp_path, name):
    sources = series(tmp_path / "in", **(REGULAR | IRREGULAR)[name])
    process(tmp_path / "in", tmp_path / "out", lambda hu: hu + 5)
    outputs = all_files(tmp_path / "out")
    np.testing.assert_array_equal(pixels(outputs), pixels(sources) + 5)
    for pair in zip(sources, outputs, strict=True):
        source, output = map(pydicom.dcmread, pair)
        assert all(source.get(keyword) == output.get(keyword) for keyword in GEOMETRY)


@pytest.mark.parametrize("name", REGULAR)
def test_conversion_to_nifti_puts_every_voxel_in_its_place(tmp_path, name):
    sources = series(tmp_path / "in", **REGULAR[name])
    (output,) = process(tmp_path / "in", tmp_path / "out", format="nifti")
    assert output == tmp_path / "out/series-1.nii.gz"
    image = nib.load(output)
    for source in map(pydicom.dcmread, sources):
        along_row, along_column = np.reshape(source.ImageOrientationPatient, (2, 3))
        row_mm, column_mm = source.PixelSpacing
        lps = np.add(source.ImagePositionPatient, 9 * column_mm * along_row + 7 * row_mm * along_column)
        voxel = nib.affines.apply_affine(np.linalg.inv(image.affine), lps * [-1, -1, 1])
        np.testing.assert_allclose(voxel, voxel.round(), atol=0.06)
        assert image.dataobj[tuple(voxel.round().astype(int))] == source.pixel_array[7, 9] - 1024
    np.testing.assert_array_equal(read_back(output), read_back(tmp_path / "in"))


def test_phases_with_their_own_slopes_become_one_4d_nifti(tmp_path):
    series(tmp_path / "in", RescaleSlope=lambda index: 1 + index / 10, **along_z(0, 1, 0, 1))
    (output,) = process(tmp_path / "in", tmp_path / "ct.nii")
    assert nib.load(output).shape == (32, 24, 2, 2)
    np.testing.assert_array_equal(read_back(output), read_back(tmp_path / "in"))


@pytest.mark.parametrize("fault", IRREGULAR)
def test_conversion_refuses_what_nifti_cannot_hold(tmp_path, fault):
    series(tmp_path / "in", **IRREGULAR[fault])
    with pytest.raises(ScanError, match=fault):
        process(tmp_path / "in", tmp_path / "out", format="nifti")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("values", "first"), [({}, "series-1_uncertainty.nii.gz"), (along_z(0, 1, 2, 7), "uncertainty/0001.dcm")]
)
def test_uncertainty_is_nifti_if_the_geometry_allows_and_else_a_series(tmp_path, values, first):
    hu = body()
    hu[:, :3, :3] = np.nan
    series(tmp_path / "in", hu, **values)
    outputs = process(
        tmp_path / "in", tmp_path / "out", lambda hu: np.full_like(hu, 7.5), Derivation("uncertainty")
    )
    assert outputs[0] == tmp_path / "out" / first
    sigma_hu = (
        pixels(outputs) * pydicom.dcmread(outputs[0]).RescaleSlope
        if values
        else nib.load(outputs[0]).get_fdata().T
    )
    np.testing.assert_allclose(sigma_hu, np.where(np.isnan(hu), 0, 7.5))
