import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_psl.errors import ScanError
from monai_psl.noise import (
    Kernel,
    draw_noise,
    drawing_maps,
    lower_dose,
    make_phantom,
    measure_noise,
    simulate_scan,
)
from monai_psl.noise.spectrum import polar_frequencies
from monai_psl.transforms import MeasureNoise, MeasureNoised, RandScanNoised, Recorrupt

POSITIONS_MM = [0, 1, 2, 3, 4]


@pytest.fixture(scope="module")
def scan():
    return simulate_scan(
        make_phantom(5, 192, seed=3, step_mm=1, pixel_mm=1.2), pixel_mm=0.8, overlap=0.5, noise_hu=40
    )


@pytest.fixture(scope="module")
def maps(scan):
    return drawing_maps(scan.noisy, measure_noise(scan.noisy, POSITIONS_MM))


@pytest.mark.parametrize("size", [(64, 64), (150, 183)])
def test_drawn_noise_measures_like_the_scans(maps, size):
    cut = maps[2:3, :, : -(-size[0] // 16), : -(-size[1] // 16)]
    drawn = draw_noise(cut, size, slices=5, generator=torch.Generator().manual_seed(0))[0]
    field = measure_noise(drawn, POSITIONS_MM)
    assert drawn.shape == (5, *size)
    assert field.level_hu == pytest.approx(float(cut[0, 0].mean()), rel=0.08)
    assert field.slice_correlation == pytest.approx(0.5, abs=0.1)
    assert (field.spectrum - cut[0, 3:12, 0, 0]).cumsum(0).abs().max() < 0.1
    assert (field.direction.mean((0, 2, 3)) - cut[0, 1:3].mean((1, 2))).abs().max() < 0.1


def test_a_quarter_of_the_dose_doubles_the_noise(scan):
    lowered = lower_dose(scan.noisy, 0.25, POSITIONS_MM, torch.Generator().manual_seed(0))
    assert (lowered - scan.clean).std() / (scan.noisy - scan.clean).std() == pytest.approx(2, rel=0.08)


def test_the_dose_of_a_noise_free_image_is_unknown(scan):
    with pytest.raises(ScanError, match="no measurable noise"):
        lower_dose(scan.clean, 0.5)


@pytest.mark.parametrize("alpha", [0.5, 1.0])
def test_recorrupted_pairs_have_independent_noise(scan, maps, alpha):
    image, _, label = Recorrupt(alpha=alpha).set_random_state(0)(scan.noisy[:, None], maps)
    errors = torch.stack([image[:, 0] - scan.clean, label[:, 0] - scan.clean]).flatten(1)
    assert abs(torch.corrcoef(errors)[0, 1]) < 0.06


def test_a_stand_in_for_a_neighbour_gets_the_middle_slices_noise(scan, maps):
    image, _, _ = Recorrupt()(scan.noisy[[0, 0, 0, 1, 2]][None], maps[:1])
    assert torch.equal(image[:, 0], image[:, 2])
    assert not torch.equal(image[:, 3] - scan.noisy[1], image[:, 2] - scan.noisy[0])


def test_simulated_noise_has_the_asked_level_and_little_power_at_low_frequencies():
    water = torch.zeros(1, 192, 192)
    noise = simulate_scan(water, noise_hu=30, kernel=Kernel.named("standard")).noisy
    assert noise.std() == pytest.approx(30, rel=0.15)
    power, (radius, _) = torch.fft.rfft2(noise[0]).abs().square(), polar_frequencies(192, 192)
    assert power[radius < 0.03].mean() < power[(radius - 0.15).abs() < 0.03].mean() / 3


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor, MetaTensor])
def test_the_transforms_keep_the_type_and_agree_on_the_level(scan, convert):
    image = convert(scan.noisy.permute(2, 1, 0)[None].numpy())
    pipeline = Compose([RandScanNoised("image", dose=0.25), MeasureNoised("image")]).set_random_state(0)
    result = pipeline({"image": image})
    assert type(result["image_noise"]) is type(image)
    assert float((result["image_noise"] / MeasureNoise()(image)).mean()) == pytest.approx(2, rel=0.1)
