import numpy as np
import pydicom
import pytest

from monai_psl.io import ArrayScan, find_scan, find_scans, write_dicom_series, write_nifti
from monai_psl.simulation import stream_lower_dose


@pytest.mark.parametrize("dose", [0.5, 0.25])
def test_noise_grows_as_the_root_of_the_dose_counting_what_was_there(pair, dose):
    clean, noisy = pair
    lower = np.concatenate(list(stream_lower_dose(ArrayScan(noisy), dose, seed=0)))
    tissue = np.abs(clean) < 200
    assert (lower - clean)[tissue].std() / (noisy - clean)[tissue].std() == pytest.approx(
        dose**-0.5, rel=0.12
    )
    assert abs((lower - noisy)[tissue].mean()) < 1


def test_simulated_dicom_says_so_keeps_padding_and_can_be_denoised(pair, status, tmp_path):
    padded = pair[1].copy()
    padded[:, :10] = np.nan
    write_dicom_series(padded, tmp_path / "in")
    for seed in (0, 1):
        assert (
            status("simulate", tmp_path / "in", "-o", tmp_path / str(seed), "--dose", 0.25, "--seed", seed)
            == 0
        )
    scans = [find_scan(tmp_path / name) for name in ("in", "0", "1")]
    headers = [pydicom.dcmread(scan.files[0]) for scan in scans]
    assert len({header.SOPInstanceUID for header in headers}) == 3
    assert headers[1].ImageType[0] == "DERIVED" and "sim" in headers[1].SeriesDescription.lower()
    assert "simulated" in headers[1].DerivationDescription and "dose 0.25" in headers[1].DerivationDescription
    assert np.array_equal(np.isnan(scans[1].read()), np.isnan(padded))
    assert not np.array_equal(scans[1].read(), scans[2].read(), equal_nan=True)


def test_a_rerun_does_not_lower_the_dose_of_its_own_output(pair, status, tmp_path):
    write_nifti(pair[1], tmp_path / "ct.nii")
    for _ in range(2):
        assert status("simulate", tmp_path, "-o", tmp_path / "low", "--dose", 0.5) == 0
    assert len(find_scans(tmp_path).scans) == 2


def test_a_scan_without_noise_fails_and_the_rest_are_written(pair, status, tmp_path, capsys):
    write_nifti(pair[1], tmp_path / "in/real.nii")
    write_nifti(np.where(pair[0] > -500, 0, -1000), tmp_path / "in/drawn.nii")
    assert status("simulate", tmp_path / "in", "-o", tmp_path / "out", "--dose", 0.5) == 1
    assert "drawn.nii: The scan has no measurable noise" in capsys.readouterr().err
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["real.nii"]


@pytest.mark.parametrize("dose", [0, 25, "nan"])
def test_a_dose_that_is_no_fraction_is_a_wrong_call(status, tmp_path, dose):
    assert status("simulate", tmp_path, "-o", tmp_path / "out", "--dose", dose) == 2
