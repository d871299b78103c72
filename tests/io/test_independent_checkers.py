"""Programs that share no code with ours judge the output."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from monai_psl.io import Derivation
from tests.io.builders import body, enhanced, item, process, run, series

OBLIQUE = {
    "PixelSpacing": [0.5, 0.8],
    "ImageOrientationPatient": [0.8, 0.6, 0, -0.6, 0.8, 0],
    "ImagePositionPatient": lambda index: [-10, 20, 30 - 2.5 * index],
}
SOURCES = {
    "classic": lambda folder: series(folder, **OBLIQUE),
    "uneven": lambda folder: series(folder, ImagePositionPatient=lambda index: [0, 0, index**2]),
    "mapped": lambda folder: series(
        folder,
        ImagePositionPatient=lambda index: [0, 0, index**2],
        RealWorldValueMappingSequence=[item(RealWorldValueSlope=1.0)],
        DerivationDescription="x" * 1024,
        SeriesDescription="y" * 64,
    ),
    "anonymised": lambda folder: series(folder, SOPInstanceUID="", StudyInstanceUID="", Manufacturer=""),
    "worded": lambda folder: series(folder, SOPInstanceUID="ANON{}".format),
    "enhanced": lambda folder: enhanced(folder / "ct.dcm", body(), [0, 2, 4, 7]),
}


def errors(program, *paths):
    return {line for line in run(program, *paths).splitlines() if "Error" in line}


def test_generated_series_are_valid(tmp_path):
    paths = series(tmp_path)
    assert not errors("dciodvfy", paths[0]) and not errors("dcentvfy", *paths)


@pytest.mark.parametrize(
    ("source", "kind"),
    [*((source, "denoised") for source in SOURCES), ("classic", "simulated"), ("enhanced", "simulated")]
    + [("mapped", "uncertainty"), ("enhanced", "uncertainty")],
)
def test_dicom3tools_finds_no_error_that_the_source_lacks(tmp_path, source, kind):
    SOURCES[source](tmp_path / "in")
    sources = sorted((tmp_path / "in").iterdir())
    outputs = process(tmp_path / "in", tmp_path / "out", np.abs, Derivation(kind, "cpsl"))
    assert errors("dciodvfy", outputs[0]) <= errors("dciodvfy", sources[0])
    assert not errors("dcentvfy", *outputs)
    if source not in ("anonymised", "worded"):
        assert not errors("dcentvfy", *sources, *outputs)
    assert not [line for line in run("dcmdump", outputs[0]).splitlines() if line.startswith(("E:", "W:"))]


def test_dcm2niix_reads_the_sources_geometry_and_our_values(tmp_path):
    series(tmp_path / "in", **OBLIQUE)
    process(tmp_path / "in", tmp_path / "out", lambda hu: hu + 7)
    process(tmp_path / "in", tmp_path / "ours.nii", lambda hu: hu + 7)
    for name in ("in", "out"):
        run("dcm2niix", "-f", name, "-z", "n", "-o", tmp_path, tmp_path / name)
    source, *results = (
        nib.as_closest_canonical(nib.load(tmp_path / f"{name}.nii")) for name in ("in", "out", "ours")
    )
    for result in results:
        np.testing.assert_allclose(result.affine, source.affine, atol=1e-4)
        np.testing.assert_array_equal(result.get_fdata(), source.get_fdata() + 7)


@pytest.mark.parametrize("multi_frame", [False, True])
def test_itk_reads_the_sources_geometry_and_our_values(tmp_path, multi_frame):
    enhanced(tmp_path / "in/ct.dcm", body(), [0, 2, 4, 6]) if multi_frame else series(
        tmp_path / "in", **OBLIQUE
    )
    process(tmp_path / "in", tmp_path / "out", lambda hu: hu + 7)
    files = (sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / name) for name in ("in", "out"))
    source, result = (sitk.ReadImage(each[0] if multi_frame else each, sitk.sitkFloat32) for each in files)
    for key in ("origin", "spacing", "direction"):
        np.testing.assert_allclose(result[key], source[key])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(result), sitk.GetArrayFromImage(source) + 7)
