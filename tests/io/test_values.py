import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.errors import ScanError, UsageError
from monai_psl.io import ArrayScan, Derivation, find_scan, find_scans, open_writer, write_nifti
from tests.io.builders import all_files, body, pixels, process, read_back, series, stored_series


@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 9)),
    depth=st.sampled_from([(1, 8), (2, 10), (2, 12), (2, 15), (2, 16), (4, 32)]),
    signed=st.booleans(),
    slope=st.sampled_from([1, 0.5, 2.0002442, 0.00001, -1, 31.7]),
    intercept=st.sampled_from([-1024, -1000.25, -8192, 0, 3]),
    seed=st.integers(0, 1000),
)
def test_any_geometry_rescale_and_bit_depth_comes_back_exact(
    tmp_path_factory, shape, depth, signed, slope, intercept, seed
):
    folder, rng, (size, bits) = tmp_path_factory.mktemp("exact"), np.random.default_rng(seed), depth
    low = -(2 ** (bits - 1)) * signed
    stored = rng.integers(low, low + 2**bits, shape).astype(f"{'i' if signed else 'u'}{size}")
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0].round(6)
    stored_series(
        folder / "in",
        stored,
        bits=bits,
        RescaleSlope=slope,
        RescaleIntercept=lambda index: intercept - index,
        ImageOrientationPatient=axes[:2].ravel().tolist(),
        ImagePositionPatient=lambda index: rng.normal(0, 50, 3).round(3).tolist(),
    )
    process(folder / "in", folder / "out")
    result = pixels(all_files(folder / "out"))
    assert result.dtype == stored.dtype
    np.testing.assert_array_equal(result, stored)


def test_each_slice_keeps_its_own_fractional_rescale(tmp_path):
    slopes, intercepts = np.array([1, 0.5, 0.25, 1.25]), np.array([-1024, -1100.5, -1030.25, -1050])
    stored = np.rint((body().T - intercepts) / slopes).T.astype("u2")
    stored_series(tmp_path / "in", stored, RescaleSlope=slopes.item, RescaleIntercept=intercepts.item)
    np.testing.assert_allclose(find_scan(tmp_path / "in").read(), body(), atol=0.63)
    outputs = process(tmp_path / "in", tmp_path / "out", lambda hu: hu + 5)
    np.testing.assert_array_equal(pixels(outputs), (stored.T + 5 / slopes).T)
    assert [pydicom.dcmread(path).RescaleSlope for path in outputs] == slopes.tolist()


@pytest.mark.parametrize(
    ("bits", "stored", "shift", "expected"),
    [
        (12, 2, -5, 0),
        (12, 4090, 9, 4095),
        (16, 40000, 0.6, 40001),
        (16, 9024, 0.4, 9024),
        (16, 65535, 1, 65535),
    ],
)
def test_values_round_and_clamp_and_never_wrap(tmp_path, bits, stored, shift, expected):
    stored_series(tmp_path / "in", np.full((1, 4, 4), stored, "u2"), bits=bits)
    assert (find_scan(tmp_path / "in").read() == stored - 1024).all()
    assert (pixels(process(tmp_path / "in", tmp_path / "out", lambda hu: hu + shift)) == expected).all()


def test_bits_above_the_stored_ones_are_ignored(tmp_path):
    stored_series(tmp_path, np.full((1, 4, 4), 0x8000 + 1064, "u2"), bits=12)
    assert (find_scan(tmp_path).read() == 40).all()


def outside_circle():
    rows, columns = np.indices((24, 32))
    return np.broadcast_to(np.hypot(rows - 11.5, columns - 15.5) > 15, (4, 24, 32))


@pytest.mark.parametrize("padding", [-1500, -2000, -2048, -3024])
@pytest.mark.parametrize("declared", ["SS", "US", "no tag", "nifti"])
def test_padding_is_masked_and_restored_and_no_real_pixel_takes_its_value(tmp_path, padding, declared):
    hu = np.where(outside_circle(), padding, body())
    if declared == "nifti":
        write_nifti(hu, tmp_path / "in/ct.nii")
    else:
        for path in stored_series(tmp_path / "in", hu.astype("i2"), RescaleIntercept=0):
            dataset = pydicom.dcmread(path)
            if declared != "no tag":
                dataset.add_new(
                    "PixelPaddingValue", declared, padding % 65536 if declared == "US" else padding
                )
            dataset.save_as(path)
    np.testing.assert_array_equal(np.isnan(find_scan(tmp_path / "in").read()), outside_circle())
    process(tmp_path / "in", tmp_path / "out", lambda hu: np.where(np.isnan(hu), 0, padding))
    np.testing.assert_array_equal(
        read_back(tmp_path / "out"), np.where(outside_circle(), padding, padding + 1)
    )


def test_a_declared_range_is_padding(tmp_path):
    stored = np.where(outside_circle(), np.arange(32) % 4, body() + 1100).astype("u2")
    stored_series(tmp_path, stored, RescaleIntercept=-1100, PixelPaddingValue=3, PixelPaddingRangeLimit=0)
    np.testing.assert_array_equal(np.isnan(find_scan(tmp_path).read()), outside_circle())


def test_a_padding_tag_that_names_water_is_not_believed(tmp_path):
    stored_series(
        tmp_path, np.where(body() > 40, 0, body()).astype("i2"), RescaleIntercept=0, PixelPaddingValue=0
    )
    assert not np.isnan(find_scan(tmp_path).read()).any()


def test_padding_is_found_when_roughened_or_away_from_the_corners():
    rough = np.where(outside_circle(), -3024 + body() % 5, body())
    np.testing.assert_array_equal(np.isnan(ArrayScan(rough).read()), outside_circle())
    framed = np.pad(np.where(outside_circle(), -2048, body()), 2, constant_values=-1024)
    np.testing.assert_array_equal(np.isnan(ArrayScan(framed).read()), framed == -2048)


@pytest.mark.parametrize("floor", [-1000, -1024, -np.inf])
def test_clipped_air_and_heavy_noise_are_not_padding(floor):
    hu = np.rint(np.random.default_rng(0).normal(-1000, 250, (50, 64, 64))).clip(floor)
    assert not np.isnan(ArrayScan(hu).read()).any()


def test_non_finite_voxels_stay_where_they_are():
    hu = body()
    hu[0, 3, 4], hu[1, 5, 6] = np.nan, np.inf
    scan = ArrayScan(hu)
    assert np.isnan(scan.read()).sum() == 2
    with open_writer(scan, None, Derivation()) as writer:
        writer.write(np.nan_to_num(scan.read()) + 1)
    np.testing.assert_array_equal(scan.result, hu + 1)


def test_a_result_that_is_not_finite_is_never_written(tmp_path):
    series(tmp_path / "in")
    with pytest.raises(ScanError, match="not finite"):
        process(tmp_path / "in", tmp_path / "out", lambda hu: hu * np.nan)


def test_an_array_of_the_wrong_kind_is_a_wrong_call():
    with pytest.raises(UsageError, match="slices, rows, columns"):
        ArrayScan(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"RescaleSlope": ..., "RescaleIntercept": ...}, "no rescale tags"),
        ({"RescaleIntercept": 0}, "uncalibrated"),
    ],
)
def test_dicom_that_is_not_in_hu_asks_for_the_scale_and_takes_it(tmp_path, values, cause):
    stored = ((body() + 1024) * 4).astype("u2")
    stored_series(tmp_path / "in", stored, RescaleType=..., **values)
    (failure,) = find_scans(tmp_path / "in").failed
    assert cause in failure.reason and "--scale" in failure.reason
    scan = find_scan(tmp_path / "in", scale=(0.25, -1024))
    np.testing.assert_array_equal(scan.read(), body())
    np.testing.assert_array_equal(pixels(process(scan, tmp_path / "out", lambda hu: hu + 1)), stored + 4)
