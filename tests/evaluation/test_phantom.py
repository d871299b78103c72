import numpy as np
import pytest
import torch
from scipy import ndimage, special

import monai_psl
from monai_psl.evaluation.assessment import Assessment, Settings
from monai_psl.evaluation.observer import DetectabilityMetric, npwe_d_prime
from monai_psl.evaluation.phantom import PhantomStudy, find_layout
from monai_psl.evaluation.resolution import Transfer
from monai_psl.evaluation.spectrum import Spectrum
from monai_psl.io import ArrayScan, write_nifti
from monai_psl.noise import make_phantom, simulate_scan

BLUR_MM = 0.6
F50_PER_MM = np.sqrt(np.log(2) / 2) / np.pi / BLUR_MM


def phantom(
    rods, slices, *, shape=(160, 160), pixel_mm=(0.8, 0.8), axes_mm=(58, 58), square=False, tilt_mm=0.0
):
    """Water with `rods`: (row and column from the middle in mm, diameter in mm, HU, slices)."""
    rows, columns = ((np.indices(shape).T - (np.array(shape) - 1) / 2) * pixel_mm).T
    scaled = np.abs([rows / axes_mm[0], columns / axes_mm[1]])
    depth_mm = (1 - (scaled.max(axis=0) if square else np.hypot(*scaled))) * min(axes_mm)
    volume = np.tile(1000 * special.ndtr(depth_mm / BLUR_MM) - 1000, (slices, 1, 1))
    for row_mm, column_mm, diameter_mm, hu, indices in rods:
        for index in indices:
            distance_mm = np.hypot(rows - row_mm - tilt_mm * index, columns - column_mm)
            volume[index] += hu * special.ndtr((diameter_mm / 2 - distance_mm) / BLUR_MM)
    return volume.astype(np.float32)


def noise(shape, sigma_hu):
    white = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (0, 0.5, 0.5))
    return (sigma_hu / white.std() * white).astype(np.float32)


def study(noisy, denoised, pixel_mm=(0.8, 0.8)):
    geometry = {"pixel_mm": pixel_mm, "positions_mm": 2.5 * np.arange(len(noisy))}
    scans = {"input": ArrayScan(noisy, **geometry), "denoised": ArrayScan(denoised, **geometry)}
    layout = find_layout(scans["input"])
    return PhantomStudy(scans, layout, Assessment(scans, Settings()).noise).summary()


RING = [(-30, 0.3, 14, 900, range(6)), (0.2, 30, 14, -600, range(6)), (30, 0, 12, 120, range(6))]
LAYOUTS = {
    "a ring and a uniform module": ([*RING, (0, -30, 20, 25, range(6))], 12, {}),
    "an ellipse in oblong pixels": (
        RING,
        6,
        {"shape": (150, 256), "pixel_mm": (0.8, 0.6), "axes_mm": (48, 70)},
    ),
    "a tilted block": (RING, 6, {"square": True, "tilt_mm": 0.15}),
    "one slice, cropped": ([(5, -9, 30, 340, range(1))], 1, {"axes_mm": (150, 150)}),
    "two materials in one place": ([(20, 0, 16, 400, range(5)), (20, 0, 16, -200, range(5, 10))], 10, {}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_inserts_are_found_and_measured_in_any_layout(name):
    rods, slices, options = LAYOUTS[name]
    clean = phantom(rods, slices, **options)
    added = noise(clean.shape, 10)
    found = study(clean + added, clean + added / 2, options.get("pixel_mm", (0.8, 0.8)))
    assert len(found["inserts"]) == len(rods)
    for insert, (_, _, diameter_mm, hu, indices) in zip(found["inserts"], rods, strict=True):
        assert insert["slices"] == [indices[0] + 1, indices[-1] + 1]
        assert insert["diameter_mm"] == pytest.approx(diameter_mm, abs=0.4)
        assert list(insert["contrast_hu"].values()) == pytest.approx([hu, hu], abs=3, rel=0.01)
        assert insert["d_prime"]["denoised"] == pytest.approx(2 * insert["d_prime"]["input"], rel=0.1)
        if abs(hu) > 100:
            assert insert["ttf50_per_mm"]["input"] == pytest.approx(F50_PER_MM, rel=0.06)
        else:
            assert insert["ttf_fitted"] and insert["ttf50_per_mm"]["input"] == pytest.approx(
                F50_PER_MM, rel=0.2
            )
    assert found["uniform_slices"] == list(range(max(rod[4].stop for rod in rods) + 1, slices + 1))
    assert list(found["noise_hu"].values()) == pytest.approx([10, 5], rel=0.08)


def test_rings_are_not_counted_as_noise_and_the_spectrum_holds_its_variance():
    clean = phantom([], 6)
    clean += 4 * np.sin(np.hypot(*(np.indices(clean.shape[1:]) - 79.5)) / 2)
    found = study(clean + noise(clean.shape, 8), clean)
    assert found["inserts"] == [] and found["uniform_slices"] == [1, 2, 3, 4, 5, 6]
    assert list(found["noise_hu"].values()) == pytest.approx([8, 0], abs=0.3)
    frequency, power = map(np.array, found["nps"]["input"].values())
    assert np.trapezoid(2 * np.pi * frequency * power, frequency) == pytest.approx(64, rel=0.15)


def test_squares_and_cones_are_not_inserts():
    cone = [(25, 0, 24 - 1.5 * index, 500, [index]) for index in range(8)]
    clean = phantom([(-25, 0, 16, 500, range(8)), *cone], 8)
    clean[:, 70:90, 110:130] += 500
    (insert,) = study(clean + noise(clean.shape, 10), clean)["inserts"]
    assert insert["centre_px"] == pytest.approx([80.5 - 25 / 0.8, 80.5], abs=0.1)


@pytest.mark.parametrize(("region", "noise_hu"), [("head", 8), ("head", 25), ("abdomen", 25), ("chest", 40)])
def test_a_patient_is_no_phantom(region, noise_hu):
    anatomy = make_phantom(3, 160, seed=2, pixel_mm=1.2, region=region)
    noisy = simulate_scan(anatomy, pixel_mm=1.2, noise_hu=noise_hu).noisy.numpy()
    assert find_layout(ArrayScan(noisy, pixel_mm=1.2)) is None
    masked = np.where(np.abs(anatomy.numpy() - 30) < 40, noisy, 0)
    assert find_layout(ArrayScan(masked, pixel_mm=1.2)) is None


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda clean, plain: clean, "inserts_kept"),
        (lambda clean, plain: ndimage.gaussian_filter(clean, (0, 1, 1)), "insert_blurred"),
        (lambda clean, plain: (clean + plain) / 2, "insert_faded"),
    ],
)
def test_the_verdict_says_what_the_inserts_lost(spoil, code, tmp_path):
    clean = phantom(RING, 6)
    added = noise(clean.shape, 10)
    for name, image in {"low": clean + added, "out": spoil(clean, phantom([], 6)) + added / 2}.items():
        write_nifti(image, tmp_path / f"{name}.nii", pixel_mm=0.8)
    (scan,) = monai_psl.evaluate(tmp_path / "low.nii", tmp_path / "out.nii")
    assert code in [verdict["code"] for verdict in scan["verdicts"]]


def test_d_prime_from_the_curves_is_that_of_the_observer_on_images():
    rng, size, pixel_mm = np.random.default_rng(0), 48, 0.5
    distance_mm = pixel_mm * np.hypot(*(np.indices((8 * size,) * 2) - 4 * size + 0.5)) / 8
    disc = 10 * (distance_mm < 3).reshape(size, 8, size, 8).mean(axis=(1, 3))
    absent = torch.from_numpy(rng.normal(0, 20, (1500, 1, size, size)))
    observer = DetectabilityMetric(pixel_mm=(pixel_mm, pixel_mm))
    observer(absent + torch.from_numpy(ndimage.gaussian_filter(disc, BLUR_MM / pixel_mm)), absent)
    frequency = np.linspace(0, 1, 200)
    transfer = Transfer(frequency, np.exp(-2 * (np.pi * BLUR_MM * frequency) ** 2))
    spectrum = Spectrum(frequency, np.full(200, 20**2 * pixel_mm**2))
    assert npwe_d_prime(6, 10, transfer, spectrum) == pytest.approx(observer.aggregate().item(), rel=0.07)
