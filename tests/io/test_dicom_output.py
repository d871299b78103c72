import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_psl import __version__
from monai_psl.io import Derivation, find_scan, find_scans
from tests.io.builders import body, edit, enhanced, item, pixels, process, read_back, series


@pytest.fixture
def pair(tmp_path):
    """A source with much to keep and to drop, and its output."""
    paths = series(
        tmp_path / "in",
        Manufacturer="ACME",
        StationName="CT1",
        KVP=120,
        CTDIvol=2.5,
        LossyImageCompression="01",
        SeriesDescription="x" * 64,
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "VMI"],
        IconImageSequence=[item(Rows=1)],
        DigitalSignaturesSequence=[item(MACIDNumber=1)],
        ContributingEquipmentSequence=[item(Manufacturer="Gateway")],
    )
    source = pydicom.dcmread(paths[0])
    source.add_new("LargestImagePixelValue", "SS", 9)
    source.ProcedureCodeSequence = [item(CodeValue="1")]
    for dataset in (source, source.ProcedureCodeSequence[0]):
        dataset.private_block(0x0029, "ACME", create=True).add_new(1, "LO", "secret")
    source.save_as(paths[0])
    return source, pydicom.dcmread(process(tmp_path / "in", tmp_path / "out")[0])


def test_the_output_is_a_new_series_that_says_how_it_was_derived(pair):
    source, output = pair
    assert all(output[key] != source[key] for key in ("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber"))
    assert output.file_meta.MediaStorageSOPInstanceUID == output.SOPInstanceUID
    assert output.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert output.SeriesDescription.startswith("[Denoised] xx") and len(output.SeriesDescription) == 64
    assert output.ImageType == ["DERIVED", "SECONDARY", "AXIAL", "VMI"]
    assert all(word in output.DerivationDescription for word in ("cpsl", "0123abcd", "0.8", __version__))
    assert output.DerivationCodeSequence[0].CodeValue == "113087"
    (reference,) = output.SourceImageSequence
    assert reference.ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert reference.PurposeOfReferenceCodeSequence[0].CodeValue == "121322"
    assert reference.SpatialLocationsPreserved == "YES"
    assert output.ContentQualification == "RESEARCH" and output.InstanceCreationTime


def test_the_scanner_becomes_contributing_equipment(pair):
    output = pair[1]
    assert output.Manufacturer == "monai-psl" and "StationName" not in output
    earlier, scanner = output.ContributingEquipmentSequence
    assert (earlier.Manufacturer, scanner.Manufacturer, scanner.StationName) == ("Gateway", "ACME", "CT1")
    assert scanner.PurposeOfReferenceCodeSequence[0].CodeValue == "109101"


def test_the_rest_is_kept_but_for_what_has_gone_stale(pair):
    source, output = pair
    kept = (
        *("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "KVP"),
        *("CTDIvol", "ConvolutionKernel", "WindowCenter", "LossyImageCompression", "InstanceNumber"),
    )
    assert all(output[keyword] == source[keyword] for keyword in kept)
    assert not {"LargestImagePixelValue", "IconImageSequence", "DigitalSignaturesSequence"} & set(
        output.dir()
    )


def test_private_tags_are_dropped_at_every_depth_unless_kept(pair, tmp_path):
    assert not any(element.is_private for element in pair[1].iterall())
    kept = pydicom.dcmread(process(tmp_path / "in", tmp_path / "kept", keep_private=True)[0])
    assert [element.value for element in kept.iterall() if element.is_private] == ["ACME", "secret"] * 2


def test_new_series_numbers_collide_with_none_in_the_study(tmp_path):
    for folder, number in (("a", 1), ("b", 1), ("c", 10001)):
        series(tmp_path / "in" / folder, body(1), SeriesNumber=number, StudyInstanceUID="1.2.3")
    outputs = [process(scan, tmp_path / "out")[0] for scan in find_scans(tmp_path / "in").scans]
    assert len({pydicom.dcmread(path).SeriesNumber for path in outputs} - {1, 10001}) == 3


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("character_set", "name", "word"),
    [
        ("ISO_IR 100", "Müller^Zoë", "é"),
        ("ISO_IR 192", "Wang^XiaoDong=王^小東", "胸"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう", "胸"),
    ],
)
def test_names_come_back_in_their_character_set(tmp_path, syntax, character_set, name, word):
    (path,) = series(tmp_path / "in", body(1))
    source = edit(path, SpecificCharacterSet=character_set, PatientName=name, SeriesDescription=word * 60)
    source.file_meta.TransferSyntaxUID = syntax
    source.save_as(path)
    output = pydicom.dcmread(process(path, tmp_path / "out")[0])
    assert output.PatientName == name
    assert set(output.SeriesDescription.split()[1]) == {word, "*"}


def test_enhanced_frames_are_read_by_position_and_written_in_their_own_order(tmp_path):
    hu, path = body(6), tmp_path / "in/ct.dcm"
    source = enhanced(path, hu, [4, 0, 2, 0, 2, 4], [-1024, -1000, 0] * 2, phases=[1, 2, 1, 1, 2, 2])
    scan = find_scan(path)
    assert (scan.stacks, scan.pixel_mm, scan.kernel) == ([range(3), range(3, 6)], (0.5, 0.7), "B30")
    np.testing.assert_array_equal(scan.read(), hu[[3, 2, 0, 1, 4, 5]])

    outputs = process(scan, tmp_path / "out", lambda hu: hu + 2)

    np.testing.assert_array_equal(pixels(outputs), pixels([path]) + 2)
    np.testing.assert_array_equal(read_back(outputs), scan.read() + 2)
    output = pydicom.dcmread(outputs[0])
    frame_type = output.SharedFunctionalGroupsSequence[0].CTImageFrameTypeSequence[0].FrameType
    assert output.ImageType == frame_type == ["DERIVED", "PRIMARY", "VOLUME", "FILTERED"]
    for number, groups in enumerate(output.PerFrameFunctionalGroupsSequence, start=1):
        assert groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber == number
    evidence = output.SourceImageEvidenceSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert evidence.ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert not any(element.is_private for element in output.iterall())


def test_enhanced_uncertainty_has_its_own_scale_in_every_frame(tmp_path):
    enhanced(tmp_path / "in/ct.dcm", body(3), [0, 1, 5])
    outputs = process(tmp_path / "in", tmp_path / "out", lambda hu: hu * 0 + 3, Derivation("uncertainty"))
    output = pydicom.dcmread(outputs[0])
    for groups, stored in zip(output.PerFrameFunctionalGroupsSequence, output.pixel_array, strict=True):
        rescale = groups.PixelValueTransformationSequence[0]
        np.testing.assert_allclose(stored * rescale.RescaleSlope + rescale.RescaleIntercept, 3)
