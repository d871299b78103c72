import os
import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_psl.errors import PslError, UsageError, printable
from monai_psl.io import Acquisition, Derivation, find_scan, find_scans, write_nifti
from tests.io.builders import all_files, body, edit, process, read_back, series


def test_ct_is_found_by_content_among_clutter(tmp_path):
    folder = tmp_path / "in" / "Müller Zoë" / "a b"
    paths = series(folder)
    for path, name in zip(paths, ["IM1", "IM2.IMA", "1.2.840.3", "x.txt"], strict=True):
        path.rename(folder / name)
    write_nifti(body(), folder / "CT.NII.GZ")
    (folder / "index.xml").write_text("<a/>")
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (folder / "._CT.NII.GZ").write_bytes(b"\0\5\x16\7")
    (folder / "empty.dcm").touch()
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(tmp_path / "in")
    for name, sop_class in (
        ("DICOMDIR", uid.MediaStorageDirectoryStorage),
        ("dose", uid.XRayRadiationDoseSRStorage),
    ):
        series(tmp_path, body(1), SOPClassUID=sop_class, PixelData=..., Modality="SR")[0].rename(
            folder / name
        )

    found = find_scans(tmp_path / "in")

    assert [scan.shape for scan in found.scans] == [(4, 24, 32)] * 2 and not found.failed
    assert found.skip_counts() == {
        "a hidden system file": 2,
        "a DICOMDIR index": 1,
        "not an image (X-Ray Radiation Dose SR)": 1,
        "an empty file": 1,
        "not an image in a known format": 1,
        "a broken link, pipe or device": 1,
    }
    written = [path for scan in found.scans for path in process(scan, tmp_path / "out")]
    assert {path.parent for path in written} == {tmp_path / "out" / "Müller Zoë" / "a b"}
    assert {path.name for path in written} == {"IM1", "IM2.IMA", "1.2.840.3", "x.txt", "CT.NII.GZ"}


def test_series_in_one_folder_stay_apart_and_the_localizer_is_skipped(tmp_path):
    for number, kind in enumerate(["LOCALIZER", "AXIAL", "AXIAL"], start=1):
        made = series(
            tmp_path / "new", body(seed=number), SeriesNumber=number, ImageType=["ORIGINAL", "PRIMARY", kind]
        )
        for path in made:
            path.rename(tmp_path / f"{path.stem}-{number}")

    found = find_scans(tmp_path)

    assert [scan.label for scan in found.scans] == ["series-2", "series-3"]
    assert found.skip_counts() == {"a localizer": 4}
    np.testing.assert_array_equal(find_scan(tmp_path, series=3).read(), body(seed=3))
    with pytest.raises(UsageError, match="2 scans"):
        find_scan(tmp_path)


def test_one_series_over_two_folders_is_one_scan(tmp_path):
    (tmp_path / "in/b").mkdir(parents=True)
    for path in series(tmp_path / "in/a")[::2]:
        path.rename(tmp_path / "in/b" / path.name)
    process(tmp_path / "in", tmp_path / "out")
    names = [path.relative_to(tmp_path / "out").as_posix() for path in all_files(tmp_path / "out")]
    assert names == ["a/0002.dcm", "a/0004.dcm", "b/0001.dcm", "b/0003.dcm"]
    np.testing.assert_array_equal(read_back(tmp_path / "out"), body())


def test_a_list_of_files_makes_a_scan(tmp_path):
    paths = series(tmp_path)
    np.testing.assert_array_equal(find_scan([paths[2], str(paths[0]), paths[1]]).read(), body()[:3])


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"Modality": "MR", "SOPClassUID": uid.MRImageStorage}, "not CT (modality MR)"),
        ({"RescaleType": "MGML"}, "'MGML', not HU"),
        ({"RescaleType": "US", "ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MAT_SPECIFIC"]}, "material"),
        ({"RescaleType": "US", "ImageType": ["DERIVED", "PRIMARY", "PERFUSION", "RCBF"]}, "perfusion"),
        ({"RescaleType": ..., "ImageType": ["DERIVED", "SECONDARY", "PERFUSION"]}, "perfusion"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "IODINE_DENSITY"]}, "material"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "screen capture"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screen capture"),
        ({"SOPClassUID": uid.XRay3DCraniofacialImageStorage, "Modality": "DX"}, "not supported (X-Ray 3D"),
        (
            {"SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "NumberOfFrames": 2},
            "not supported",
        ),
        ({"PhotometricInterpretation": "RGB"}, "colour"),
    ],
)
def test_what_is_not_ct_in_hu_is_skipped_with_the_reason(tmp_path, values, reason):
    series(tmp_path, body(1), **values)
    found = find_scans(tmp_path)
    assert not found.scans and not found.failed
    assert reason in found.skipped[0].reason


@pytest.mark.parametrize(
    "rescale_type", [..., "", "US", "Hounsfield Units", "houndsfield unit", "H.U.", "hu"]
)
def test_a_scanners_reformat_is_taken_however_it_spells_hu(tmp_path, rescale_type):
    series(tmp_path, RescaleType=rescale_type, ImageType=["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"])
    np.testing.assert_array_equal(find_scan(tmp_path).read(), body())


@pytest.mark.parametrize("make", [series, lambda folder: write_nifti(body(), folder / "ct.nii")])
def test_denoised_output_is_skipped_but_simulated_output_is_input(tmp_path, make):
    make(tmp_path / "in")
    process(tmp_path / "in", tmp_path / "low", derivation=Derivation("simulated", dose=0.25))
    process(tmp_path / "low", tmp_path / "out")
    with pytest.raises(PslError, match="already denoised"):
        find_scan(tmp_path / "out")
    assert find_scan(tmp_path / "out", include_own_output=True).derived == "denoised"


def test_blank_uids_group_by_folder_and_geometry_and_come_back_valid(tmp_path):
    blank = dict.fromkeys(
        ["SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID"], ""
    )
    sources = series(tmp_path / "in/a", **blank)
    series(tmp_path / "in/b", **blank)
    for path in series(tmp_path / "new", PixelSpacing=[0.4, 0.4], **blank):
        path.rename(tmp_path / "in/a" / f"zoom{path.name}")

    scans = find_scans(tmp_path / "in").scans

    assert [scan.label for scan in scans] == ["a/series-1", "a/series-1_2", "b/series-1"]
    outputs = [[pydicom.dcmread(path) for path in process(scan, tmp_path / "out")] for scan in scans]
    assert all(output[keyword].value.is_valid for output in outputs[0] for keyword in blank)
    assert len({output.FrameOfReferenceUID for output in outputs[0]}) == 1
    assert outputs[0][0].StudyInstanceUID == outputs[1][0].StudyInstanceUID != outputs[2][0].StudyInstanceUID
    source_uid = pydicom.dcmread(sources[0]).file_meta.MediaStorageSOPInstanceUID
    assert outputs[0][0].SourceImageSequence[0].ReferencedSOPInstanceUID == source_uid


def test_patients_that_an_anonymiser_gave_one_series_uid_stay_apart(tmp_path):
    for patient in "ab":
        series(tmp_path / patient, PatientID=patient, SeriesInstanceUID="1.2.3", StudyInstanceUID="1.2.4")
    assert len(find_scans(tmp_path).scans) == 2


def test_a_file_exported_twice_is_used_once_and_reported(tmp_path):
    paths = series(tmp_path)
    shutil.copy(paths[1], tmp_path / "copy")
    dataset = pydicom.dcmread(paths[2])
    dataset.compress(uid.RLELossless, generate_instance_uid=False)
    dataset.save_as(tmp_path / "compressed copy")
    found = find_scans(tmp_path)
    np.testing.assert_array_equal(found.scans[0].read(), body())
    assert found.skip_counts() == {"a second copy of a file that is used": 2}


def test_one_uid_with_two_contents_is_refused(tmp_path):
    paths = series(tmp_path)
    edit(shutil.copy(paths[1], tmp_path / "other"), PixelData=bytes(24 * 32 * 2))
    found = find_scans(tmp_path)
    assert not found.scans
    assert "0002.dcm and other have one SOP Instance UID" in found.failed[0].reason


def test_a_missing_path_and_a_useless_scale_are_wrong_calls(tmp_path):
    with pytest.raises(UsageError, match="nowhere"):
        find_scans(tmp_path / "nowhere")
    with pytest.raises(UsageError, match="slope"):
        find_scans(tmp_path, scale=(0, 1))


def test_importing_io_imports_neither_torch_nor_any_formats_library():
    check = "import sys, monai_psl.io; assert not {'torch', 'pydicom', 'nibabel', 'PIL'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_series_is_chosen_by_its_uid_or_the_text_of_its_number(tmp_path):
    for number in (1, 2):
        series(tmp_path / str(number), body(1), SeriesNumber=number, SeriesInstanceUID=f"1.2.{number}")
    assert find_scan(tmp_path, series="1.2.2").label == find_scan(tmp_path, series="2").label == "2/series-2"
    with pytest.raises(UsageError, match="neither"):
        find_scans(tmp_path, series="chest")


def test_a_dicomdir_stands_for_its_folder(tmp_path):
    series(tmp_path / "DICOM/S1")
    index = series(tmp_path, body(1), SOPClassUID=uid.MediaStorageDirectoryStorage)[0]
    assert find_scan(index.rename(tmp_path / "DICOMDIR")).label == "DICOM/S1/series-1"


@pytest.fixture
def datalad(tmp_path):
    """Its files are links into `.git`."""
    folder = tmp_path / "in"
    store = folder / ".git/annex/objects"
    paths = [*series(folder / "sub-1"), write_nifti(body(), folder / "sub-2/ct.nii.gz")]
    store.mkdir(parents=True)
    for path in paths:
        path.symlink_to(os.path.relpath(path.rename(store / path.name), path.parent))
    return folder, paths


def test_a_datalad_datasets_outputs_are_at_the_visible_paths(datalad, tmp_path):
    folder, paths = datalad
    for scan in find_scans(folder).scans:
        process(scan, tmp_path / "out")
    assert all_files(tmp_path / "out") == [tmp_path / "out" / path.relative_to(folder) for path in paths]
    assert len(find_scans(folder / ".git").scans) == 2


def test_content_that_was_not_fetched_fails_its_scan(datalad):
    folder, paths = datalad
    for path in paths[-2:]:
        path.resolve().unlink()
    found = find_scans(folder)
    assert not found.scans and {skip.path for skip in found.failed} == set(paths[-2:])
    assert all("datalad get" in skip.reason for skip in found.failed)


def test_progress_is_told_of_every_file_and_scan(tmp_path):
    series(tmp_path)
    calls = []
    find_scans(tmp_path, progress=lambda *call: calls.append(call))
    assert calls == [*(("Finding scans", done, None) for done in (1, 2, 3, 4)), ("Checking values", 1, 1)]


def test_a_scan_says_how_it_was_acquired(tmp_path):
    series(
        tmp_path,
        KVP=100,
        CTDIvol=lambda index: index + 1.0,
        XRayTubeCurrent=80,
        InstanceNumber=lambda i: 9 - i,
    )
    scan = find_scan(tmp_path)
    assert scan.acquisition == Acquisition("Simulator", "", "SIMULATED", "ABDOMEN", 1, 100, 80, None, 2.5)
    assert scan.instance_numbers == [9, 8, 7, 6]


def test_escape_codes_in_a_name_are_not_printable():
    assert printable("Zoë\x1b[2J\r\udcff") == "Zoë?[2J??"
    assert printable("Failed:\n  scan\n9 scans denoised") == "Failed:\n  scan\n  9 scans denoised"


def test_a_folder_with_two_names_is_searched_once_and_reported(tmp_path):
    write_nifti(body(), tmp_path / "a/ct.nii")
    (tmp_path / "b").symlink_to("a")
    found = find_scans(tmp_path)
    assert len(found.scans) == 1 and [skip.path.name for skip in found.skipped] == ["b"]
