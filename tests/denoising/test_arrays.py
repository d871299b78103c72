import numpy as np
import pytest
import torch
from monai.data import MetaTensor, list_data_collate
from monai.transforms import LoadImage

import monai_psl
from monai_psl.errors import ScanError, UsageError
from monai_psl.transforms import Denoise, Denoised


@pytest.fixture(scope="module")
def psl():
    return monai_psl.load("psl")


@pytest.fixture(scope="module")
def hu(sharp_scan):
    return sharp_scan.noisy[:2, :96].numpy()


@pytest.mark.parametrize("step_mm", [2.0, 0.9, 0.5])
def test_the_spacing_tells_an_array_of_x_y_z(psl, hu, step_mm):
    expected = psl(hu, spacing_mm=(step_mm, 0.75, 0.75))
    np.testing.assert_array_equal(psl(hu.T, spacing_mm=(0.75, 0.75, step_mm)).T, expected)


def test_an_array_that_looks_like_x_y_z_and_has_no_spacing_gets_a_warning(sharp_scan):
    with pytest.warns(UserWarning, match="transpose"):
        monai_psl.denoise(sharp_scan.noisy.numpy().T, model="psl", strength=0)


@pytest.mark.parametrize("kind", [np.asarray, MetaTensor])
@pytest.mark.parametrize("scale", [(4096, -1024), (1, -1024)])
def test_other_units_get_a_files_message_and_work_with_their_scale(psl, hu, kind, scale):
    clipped = hu.clip(-1024, 3072).round()
    stored = kind((clipped - scale[1]) / scale[0])
    with pytest.raises(ScanError, match="not in HU.*scale="):
        psl(stored)
    denoised, error_hu = map(np.asarray, psl(stored, scale=scale, uncertainty=True))
    expected, expected_error_hu = map(np.asarray, psl(kind(clipped), uncertainty=True))
    np.testing.assert_allclose(denoised * scale[0] + scale[1], expected, atol=0.01)
    np.testing.assert_allclose(error_hu, expected_error_hu, atol=0.01)


@pytest.mark.parametrize("kind", [torch.as_tensor, MetaTensor])
def test_the_transform_takes_a_slices_channels_one_by_one(hu, kind):
    denoise, image = Denoise(), kind(hu)
    assert torch.equal(denoise(image), torch.cat([denoise(image[:1]), denoise(image[1:])]))


def test_a_volume_without_a_channel_axis_is_told_by_its_metadata_or_refused(sharp_nifti):
    denoise, volume = Denoise("psl"), LoadImage()(sharp_nifti)
    assert torch.equal(denoise(volume), denoise(volume[None])[0])
    with pytest.raises(UsageError, match="channel axis"):
        denoise(volume.numpy())


def test_the_transform_records_the_tables_row_in_metadata_that_collates(sharp_nifti, tmp_path):
    (row,) = monai_psl.denoise(sharp_nifti, tmp_path, model="psl", noise_hu=30).rows
    image = LoadImage(ensure_channel_first=True)(sharp_nifti)
    sample = Denoised("image", "psl", noise_hu=30)({"image": image})
    recorded = sample["image"].meta["monai_psl"]
    for name in ("status", "noise_before_hu", "noise_after_hu", "model", "weights", "level"):
        assert recorded[name] == getattr(row, name)
    assert "monai_psl" not in image.meta
    quieter = Denoised("image", "psl", noise_hu=500)({"image": image})
    batch = list_data_collate([sample, quieter])["image"]
    assert batch.meta["monai_psl"]["status"] == ["denoised", "unchanged"]


@pytest.mark.parametrize("spacing_mm", [0.7, (2, 0.7), (np.inf, 1, 1), (np.nan, 1, 1), ("thin", 1, 1)])
def test_a_wrong_spacing_gets_a_message(psl, hu, spacing_mm):
    with pytest.raises(UsageError, match="3 positive numbers"):
        psl(hu, spacing_mm=spacing_mm)


def test_a_complex_tensor_is_refused_as_a_complex_array_is(psl, hu):
    with pytest.raises(UsageError, match="real numbers"):
        psl(torch.from_numpy(hu).to(torch.complex64))
