import json
import re

import nibabel as nib
import numpy as np
import pydicom
import pytest

import monai_psl
from monai_psl.errors import UsageError
from monai_psl.evaluation.viewer import upright
from monai_psl.io import find_scan, write_dicom_series, write_nifti
from tests.io.builders import series


@pytest.fixture
def files(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean, noisy = pair
    images = {"low": noisy, "out": (3 * clean + noisy) / 4, "full": clean}
    for name, image in images.items():
        write_nifti(image, f"{name}.nii", dtype=np.float32)
    return images


def scans_in(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((folder / "metrics.json").read_text(), parse_constant=refuse)["scans"]


def test_with_a_reference_the_metrics_are_the_textbook_ones(files, status, tmp_path):
    assert status("evaluate", "low.nii", "out.nii", "--reference", "full.nii", "-o", "report") == 0
    (scan,) = scans_in(tmp_path / "report")
    windowed = (files["out"].clip(-160, 240) - files["full"].clip(-160, 240)) ** 2
    assert scan["rmse_hu"] == pytest.approx(np.sqrt(np.mean((files["out"] - files["full"]) ** 2)))
    assert scan["isnr_db"] == pytest.approx(20 * np.log10(4))
    assert scan["psnr_db"] == pytest.approx(np.mean(10 * np.log10(400**2 / windowed.mean((1, 2)))))
    assert scan["input_ssim"] < scan["ssim"] < 1


def test_the_page_loads_nothing(files, status, tmp_path):
    assert status("evaluate", "low.nii", "low.nii", "--reference", "low.nii", "-o", "report") == 0
    page = (tmp_path / "report/report.html").read_text("utf-8")
    assert "Nothing was removed" in page
    assert scans_in(tmp_path / "report")[0]["psnr_db"] is None
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "default-src 'none'" in page and "://" not in page


def test_a_tree_is_paired_by_path_and_the_report_names_no_patient(pair, status, tmp_path, capsys):
    clean, noisy = pair
    for top, first, second in (("in", noisy, noisy), ("out", clean, noisy)):
        write_dicom_series(first, tmp_path / top / "Doe Jane", series_number=2 if top == "in" else 902)
        write_nifti(second, tmp_path / top / "Roe Richard.nii.gz")
    write_nifti(noisy, tmp_path / "in/forgotten.nii")
    assert status("evaluate", tmp_path / "in", tmp_path / "out", "-o", tmp_path / "report") == 1
    assert "forgotten.nii: no single denoised scan" in capsys.readouterr().err
    assert sorted(scan["change_rms_hu"] > 0 for scan in scans_in(tmp_path / "report")) == [False, True]
    header = pydicom.dcmread(next((tmp_path / "in/Doe Jane").iterdir()))
    for file in (tmp_path / "report").iterdir():
        for private in ("Doe Jane", "Roe Richard", tmp_path.name, header.SeriesInstanceUID):
            assert private not in file.read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda image: image[:3], {}, "the input has 4 slices of 192 x 192"),
        (lambda image: image, {"pixel_mm": 1.0}, "pixels of 1 x 1 mm"),
        (lambda image: image, {"step_mm": 5.0}, "not as far apart"),
        (lambda image: image.transpose(0, 2, 1), {}, "does not show the input's anatomy"),
    ],
)
def test_scans_that_do_not_match_are_refused(files, status, capsys, tmp_path, change, options, message):
    write_nifti(change(files["out"]), "other.nii", **options)
    assert status("evaluate", "low.nii", "other.nii", "-o", "report") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "report").exists()


def test_given_regions_replace_the_automatic_ones(files, status, tmp_path):
    assert status("evaluate", "low.nii", "out.nii", "-o", "r", "--flat", 2, 91, 61, "--region-px", 20) == 0
    (scan,) = scans_in(tmp_path / "r")
    assert scan["flat_regions"] == 1
    assert scan["noise_hu"]["input"] == pytest.approx(files["low"][1, 80:100, 50:70].std(ddof=1))


@pytest.mark.parametrize(
    "options", [("--flat", 9, 90, 90), ("--flat", 1, 5, 90), ("--window", 240, -160), ("--region-px", 1)]
)
def test_a_wrong_call_exits_with_2(files, status, options):
    assert status("evaluate", "low.nii", "out.nii", "-o", "report", *options) == 2


def test_an_earlier_report_is_replaced_only_on_request(files, status, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    assert status("evaluate", "low.nii", "out.nii", "-o", ".") == 2
    assert (tmp_path / "metrics.json").read_text() == "mine"
    assert status("evaluate", "low.nii", "out.nii", "-o", ".", "--overwrite") == 0


def test_a_scan_stored_back_to_front_is_shown_upright(files):
    nib.save(nib.as_closest_canonical(nib.load("low.nii")), "ras.nii")
    for scan in map(find_scan, ("low.nii", "ras.nii")):
        assert np.array_equal(upright(scan.read(0, 1)[0], scan), files["low"][0])


def test_the_report_names_model_scanner_and_dose_as_text_and_no_patient(pair, tmp_path):
    header = {"Manufacturer": "<b>Acme", "ManufacturerModelName": "CT 9", "ConvolutionKernel": "B30f"}
    header |= {"SliceThickness": 3, "KVP": 100, "CTDIvol": 2.5}
    private = {"PatientName": "Doe^Jane", "PatientID": "ID4711", "InstitutionName": "St Elsewhere"}
    series(tmp_path / "in", pair[1][:2], **header, **private)
    monai_psl.denoise(tmp_path / "in", tmp_path / "out", dose_gain=2)
    (scan,) = monai_psl.evaluate(tmp_path / "in", tmp_path / "out", tmp_path / "report")
    expected = {
        "model": "cpsl",
        "weights": monai_psl.load().weights,
        "level": "dose gain 2",
        "kernel": "B30f",
    }
    expected |= {"scanner": "<b>Acme CT 9", "thickness_mm": 3, "kvp": 100, "ctdi_vol_mgy": 2.5}
    assert expected.items() <= scan["provenance"].items()
    page = (tmp_path / "report/report.html").read_text("utf-8")
    shown = "".join(re.findall("<dd>(.*?)</dd>", page))
    assert all(
        text in shown
        for text in ("&lt;b&gt;Acme CT 9", expected["weights"], "dose gain 2", "2.5 mGy", "3 mm")
    )
    for file in (tmp_path / "report").iterdir():
        assert not any(text in file.read_text("utf-8") for text in private.values())


def test_the_function_writes_nothing_unasked(files, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    before = set(tmp_path.iterdir())
    (scan,) = monai_psl.evaluate("~/low.nii", "~/out.nii")
    assert scan["noise_reduction"] == pytest.approx(0.7, abs=0.1)
    assert set(tmp_path.iterdir()) == before
    with pytest.raises(UsageError, match="list of"):
        monai_psl.evaluate("low.nii", "out.nii", flat=(2, 91, 61))
