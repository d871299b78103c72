from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_psl import __version__
from monai_psl.errors import ScanError
from monai_psl.io import Derivation, find_scan, find_scans
from tests.io.builders import DENOISED, body, edit, enhanced, item, pixels, process, read_back, series

UID_KEYS = ("SeriesInstanceUID", "SOPInstanceUID")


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


def header(source, out, work=DENOISED, **options):
    return pydicom.dcmread(process(source, out, derivation=work, **options)[0])


def uids(paths):
    return {dataset[key].value for dataset in map(pydicom.dcmread, paths) for key in UID_KEYS}


def test_uids_follow_from_the_content_and_the_work_alone(tmp_path):
    paths = series(tmp_path / "in")
    first = uids(process(tmp_path / "in", tmp_path / "first"))
    for number, path in enumerate(paths):
        path.rename(path.with_name(f"{9 - number}"))
    assert uids(process(tmp_path / "in", tmp_path / "again")) == first and len(first) == 5

    unnamed = replace(DENOISED, weights_hash="")
    works = [replace(DENOISED, level="strength 1"), replace(DENOISED, arithmetic="float32"), unnamed, unnamed]
    others = [
        uids(process(tmp_path / "in", tmp_path / "out", derivation=work, overwrite=True)) for work in works
    ]
    edit(tmp_path / "in/9", PixelData=bytes(24 * 32 * 2))
    assert len(first.union(*others, uids(process(tmp_path / "in", tmp_path / "changed")))) == 6 * 5


@pytest.mark.parametrize("description", ["Abdomen", "x" * 64])
def test_levels_and_models_of_one_series_differ_in_description_and_number(tmp_path, description):
    series(tmp_path / "in", body(1), SeriesDescription=description, SeriesNumber=302)
    works = [replace(DENOISED, level=level) for level in ("dose gain 4", "dose gain 4.01", "noise 12 HU")]
    works.append(replace(works[0], weights_hash="retrained"))
    outputs = [header(tmp_path / "in", tmp_path / "out", work, overwrite=True) for work in works]
    assert (
        len({each.SeriesDescription for each in outputs}) == len({each.SeriesNumber for each in outputs}) == 4
    )
    assert {each.SeriesNumber % 10_000 for each in outputs} == {302}
    if description == "Abdomen":
        assert outputs[2].SeriesDescription.startswith("[Denoised] Abdomen (cpsl, noise 12 HU) #")


@pytest.mark.parametrize(
    "words",
    [
        "Abdomen and pelvis with contrast portal venous monoenergetic {}keV",
        "Abdomen and pelvis with contrast {}keV portal venous monoenergetic",
    ],
)
def test_what_tells_long_descriptions_apart_survives(tmp_path, words):
    for energy in (40, 70):
        series(tmp_path / "in", body(1), SeriesDescription=words.format(energy)[-64:])
        described = header(tmp_path / "in", tmp_path / "out", overwrite=True).SeriesDescription
        assert f" {energy}keV " in described and len(described) <= 64


@pytest.mark.parametrize("format", [None, "nifti"])
@pytest.mark.parametrize("level", ["dose gain 4", "noise 12.3456789 HU", "strength 0.84"])
def test_an_output_gives_back_the_work_that_made_it(tmp_path, format, level):
    series(tmp_path / "in", body(1), DerivationDescription="weights 99, level 3")
    work = Derivation("denoised", "cpsl", "0123456789ab", level)
    outputs = process(tmp_path / "in", tmp_path / "out", derivation=work, format=format)
    recorded = find_scan(outputs, include_own_output=True).derivation
    assert (recorded.level, recorded.weights_hash) == (level, work.weights_hash)


@pytest.mark.parametrize("earlier", ["Metal artefact reduction, Müller", "é" * 1000])
def test_the_sources_derivation_description_is_kept_after_ours(tmp_path, earlier):
    series(tmp_path / "in", body(1), SpecificCharacterSet="ISO_IR 192", DerivationDescription=earlier)
    described = header(tmp_path / "in", tmp_path / "out").DerivationDescription
    assert (
        described.startswith("monai-psl") and earlier[:400] in described and len(described.encode()) <= 1024
    )


@pytest.mark.parametrize("offset", ["+0900", "-0330"])
def test_new_times_are_in_the_sources_time_zone(tmp_path, offset):
    series(tmp_path / "in", body(1), TimezoneOffsetFromUTC=offset)
    before = datetime.now(UTC).replace(microsecond=0)
    output = header(tmp_path / "in", tmp_path / "out")
    for name in ("Series", "Content", "InstanceCreation"):
        written = output[f"{name}Date"].value + output[f"{name}Time"].value + offset
        assert before <= datetime.strptime(written, "%Y%m%d%H%M%S%z") <= datetime.now(UTC)


def test_uncertainty_has_its_own_real_world_mapping(tmp_path):
    mapping = item(RealWorldValueSlope=1.0, RealWorldValueIntercept=-1024.0)
    series(
        tmp_path / "in", ImagePositionPatient=lambda i: [0, 0, i**2], RealWorldValueMappingSequence=[mapping]
    )
    assert header(tmp_path / "in", tmp_path / "out").RealWorldValueMappingSequence == [mapping]
    outputs = process(tmp_path / "in", tmp_path / "out", lambda hu: hu * 0 + 10, Derivation("uncertainty"))
    (own,) = pydicom.dcmread(outputs[0]).RealWorldValueMappingSequence
    np.testing.assert_allclose(pixels(outputs) * own.RealWorldValueSlope + own.RealWorldValueIntercept, 10)


def test_what_described_the_scanner_or_the_old_pixels_is_dropped(tmp_path):
    stale = {
        "DateOfManufacture": "20100101",
        "ManufacturerDeviceClassUID": "1.2.3",
        "SOPInstanceStatus": "AO",
    }
    (path,) = series(tmp_path / "in", body(1), **stale)
    source = pydicom.dcmread(path)
    source.add_new(0x60000102, "US", 15)  # an overlay in the pixels' highest bit
    source.add_new(0x60020102, "US", 0)
    source.add_new(0x60023000, "OW", bytes(96))
    source.save_as(path)
    output = header(path, tmp_path / "out")
    assert not set(stale) & set(output.dir())
    assert (len(output.group_dataset(0x6000)), len(output.group_dataset(0x6002))) == (0, 2)


@pytest.mark.parametrize("offsets_mm", [..., [0, -2, -4, -6]])
def test_a_cone_beam_volume_in_one_ct_image_is_denoised(tmp_path, offsets_mm):
    values = {"NumberOfFrames": 4, "PixelData": (body() + 1024).astype("<i2").tobytes()}
    (path,) = series(
        tmp_path / "in", body(1), SpacingBetweenSlices=2, GridFrameOffsetVector=offsets_mm, **values
    )
    assert np.diff(find_scan(path).positions_mm).tolist() == [2, 2, 2]
    np.testing.assert_array_equal(
        pixels(process(path, tmp_path / "out", lambda hu: hu + 1))[0], body() + 1025
    )


def test_a_series_with_no_pixel_spacing_is_not_made_nifti(tmp_path):
    series(tmp_path / "in", PixelSpacing=...)
    with pytest.raises(ScanError, match="no PixelSpacing"):
        process(tmp_path / "in", tmp_path / "out", format="nifti")
    assert "PixelSpacing" not in header(tmp_path / "in", tmp_path / "out")
