import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.filewriter import dcmwrite

from monai_psl.errors import ScanError
from monai_psl.io import find_scan, find_scans
from tests.io.builders import body, enhanced, item, pixels, process, run, series

ENCODERS = {
    uid.JPEGLosslessSV1: lambda image: imagecodecs.jpeg8_encode(
        image.view("u2"), lossless=True, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda image: imagecodecs.jpegls_encode(image.view("u2")),
    uid.JPEG2000Lossless: lambda image: imagecodecs.jpeg2k_encode(image, reversible=True, codecformat="j2k"),
    uid.HTJ2KLossless: lambda image: imagecodecs.htj2k_encode(image, reversible=True),
}


def padded_body():
    hu = body()
    hu[:, :4, :4] = np.nan  # stored below zero, so that the sign matters
    return hu


def compress(path, syntax, encode, fragments=1):
    dataset = pydicom.dcmread(path)
    frames = [
        bytes(encode(image)) for image in dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    ]
    dataset.PixelData = encapsulate(frames, fragments_per_frame=fragments, has_bot=False)
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)


def assert_same_as_plain(folder, out, stored):
    np.testing.assert_array_equal(find_scan(folder).read(), padded_body())
    outputs = process(folder, out)
    np.testing.assert_array_equal(pixels(outputs), stored)
    output = pydicom.dcmread(outputs[0])
    assert (output.PixelPaddingValue, output.CTDIvol) == (-2000, 2.5)
    assert output.ProcedureCodeSequence[0].Rows == 258


@pytest.fixture
def plain(tmp_path):
    return series(tmp_path / "in", padded_body(), CTDIvol=2.5, ProcedureCodeSequence=[item(Rows=258)])


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_lossless_codecs_give_the_same_hu(tmp_path, plain, syntax):
    stored = pixels(plain)
    for path in plain:
        compress(path, syntax, ENCODERS[syntax], fragments=2)
    assert_same_as_plain(tmp_path / "in", tmp_path / "out", stored)


@pytest.mark.parametrize("kind", ["rle", "deflate", "big-endian", "implicit", "no preamble", "no file meta"])
def test_other_encodings_give_the_same_hu_and_header(tmp_path, plain, kind):
    stored = pixels(plain)
    for path in plain:
        dataset = pydicom.dcmread(path)
        list(dataset.iterall())  # so that every value is encoded anew
        if kind == "rle":
            dataset.compress(uid.RLELossless)
        elif kind == "big-endian":
            dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = {
            "rle": uid.RLELossless,
            "deflate": uid.DeflatedExplicitVRLittleEndian,
            "big-endian": uid.ExplicitVRBigEndian,
        }.get(kind, uid.ImplicitVRLittleEndian)
        if kind.startswith("no "):
            dataset.preamble = None
        if kind == "no file meta":
            del dataset.file_meta
        dcmwrite(
            path,
            dataset,
            implicit_vr=kind[0] in "in",
            little_endian=kind != "big-endian",
            force_encoding=True,
        )
    assert_same_as_plain(tmp_path / "in", tmp_path / "out", stored)


@pytest.mark.parametrize(
    "command", ["dcmcjpeg +e1", "dcmcjpeg +el +sv 6", "dcmcjpls", "dcmcrle", "dcmconv +tb -e"]
)
def test_files_that_dcmtk_encoded_give_the_same_hu(tmp_path, plain, command):
    (tmp_path / "coded").mkdir()
    for path in plain:
        run(*command.split(), path, tmp_path / "coded" / path.name)
    assert_same_as_plain(tmp_path / "coded", tmp_path / "out", pixels(plain))


def test_compressed_frames_in_several_fragments_are_told_apart(tmp_path):
    enhanced(tmp_path / "ct.dcm", body(), [0, 1, 2, 3])
    compress(tmp_path / "ct.dcm", uid.JPEGLSLossless, ENCODERS[uid.JPEGLSLossless], fragments=3)
    np.testing.assert_array_equal(find_scan(tmp_path).read(), body())


def test_12_bit_lossy_jpeg_is_read_and_the_output_stays_flagged_as_lossy(tmp_path):
    (path,) = series(tmp_path / "in", body(1), PixelRepresentation=0, BitsStored=12, HighBit=11)
    compress(
        path, uid.JPEGExtended12Bit, lambda image: imagecodecs.jpeg8_encode(image, 100, bitspersample=12)
    )
    np.testing.assert_allclose(find_scan(path).read(), body(1), atol=3)
    assert pydicom.dcmread(process(path, tmp_path / "out")[0]).LossyImageCompression == "01"


def test_an_unsupported_codec_is_named(plain):
    compress(plain[0], uid.MPEG2MPML, lambda image: b"film")
    assert "MPEG2" in find_scans(plain[0]).failed[0].reason


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("fault", ["cut short", "not the size"])
def test_a_bad_codestream_is_never_filled_in(plain, syntax, fault):
    encode = ENCODERS[syntax]
    compress(
        plain[0], syntax, lambda image: encode(image)[:-200] if fault == "cut short" else encode(image[:8])
    )
    with pytest.raises(ScanError, match=f"0001.dcm is damaged.*{fault}"):
        find_scan(plain[0]).read()


def j2k(**options):
    return lambda image: imagecodecs.jpeg2k_encode(image, codecformat="j2k", **options)


@pytest.mark.parametrize(
    ("syntax", "encode", "flag", "method"),
    [
        (uid.JPEGLSNearLossless, lambda image: imagecodecs.jpegls_encode(image, level=2), ..., "ISO_14495_1"),
        (uid.JPEGLSNearLossless, imagecodecs.jpegls_encode, ..., None),
        (uid.JPEG2000, j2k(level=80, reversible=False), "00", "ISO_15444_1"),
        (uid.JPEG2000, j2k(level=80, reversible=True), ..., "ISO_15444_1"),
        (uid.JPEG2000, j2k(reversible=True), "00", None),
        (uid.JPEG2000Lossless, j2k(reversible=True), ..., None),
    ],
)
def test_loss_that_the_source_does_not_flag_is_flagged(tmp_path, syntax, encode, flag, method):
    (path,) = series(tmp_path / "in", body(1), PixelRepresentation=0, LossyImageCompression=flag)
    compress(path, syntax, encode)
    output = pydicom.dcmread(process(path, tmp_path / "out")[0])
    assert output.get("LossyImageCompressionMethod") == method
    assert (output.get("LossyImageCompression") == "01") == bool(method)


def test_a_deflated_file_of_many_frames_gives_the_same_hu(tmp_path):
    dataset = enhanced(tmp_path / "ct.dcm", body(), [0, 1, 2, 3])
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(tmp_path / "ct.dcm")
    np.testing.assert_array_equal(find_scan(tmp_path).read(), body())
