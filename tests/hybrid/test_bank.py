import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from bank import brute_force, opencv_bank
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch import nn

from monai_psl.networks.hybrid import Bilateral, FilterBank, Lines, bank_kernel
from monai_psl.networks.hybrid.bank import GUIDES
from monai_psl.networks.hybrid.paper import PAPER_BILATERALS
from monai_psl.networks.hybrid.smoothing import Blur, Median3x3, sobel_magnitude


def grey(*shape, seed=0):
    return 255 * torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_papers_filters_are_within_half_a_grey_level_of_brute_force():
    image = grey(1, 1, 45, 38)
    truth = np.stack([brute_force(image[0, 0].numpy(), each) for each in PAPER_BILATERALS])
    bank = FilterBank(PAPER_BILATERALS)
    np.testing.assert_allclose(bank(image)[0], truth, atol=0.5)
    np.testing.assert_allclose(bank(image.double())[0], truth, atol=1e-9)


def test_the_windows_are_opencvs():
    image = grey(1, 1, 45, 38)
    np.testing.assert_allclose(
        FilterBank(PAPER_BILATERALS)(image)[0], opencv_bank(image[0, 0].numpy()), atol=0.5
    )


@given(
    shape=st.tuples(st.integers(1, 3), st.just(1), st.integers(1, 20), st.integers(1, 40)),
    filters=st.lists(
        st.builds(Bilateral, st.floats(0.2, 3), st.floats(0.01, 60), st.sampled_from(list(GUIDES))),
        min_size=1,
        max_size=4,
    ),
)
def test_the_kernel_follows_the_definition_at_any_size_and_local_unit(shape, filters):
    bank, image, unit = FilterBank(filters), grey(*shape) - 1000, 0.5 + grey(*shape, seed=1) / 255
    # Asking for a gradient selects the PyTorch definition.
    defined = bank(image.clone().requires_grad_(), unit)
    assert defined.requires_grad
    torch.testing.assert_close(bank(image, unit), defined.detach(), atol=0.5, rtol=0)


def test_the_kernel_uses_torchs_thread_count_and_gives_the_same_pixels(monkeypatch):
    bank, image = FilterBank([Bilateral(2, 30)]), grey(2, 1, 7, 20)
    expected, bands, filter_rows = bank(image), [], bank_kernel._filter_rows
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(bank_kernel, "_filter_rows", lambda *a: (bands.append(a[-2:]), filter_rows(*a)))
    assert torch.equal(bank(image), expected)
    assert sorted(bands) == [(0, 4), (4, 9), (9, 14)]


def test_the_kernel_runs_where_no_cache_can_be_written(tmp_path):
    # Files where numba wants folders stop even root from writing.
    for blocked in ("__pycache__", "home"):
        (tmp_path / blocked).touch()
    (tmp_path / "kernel.py").write_bytes(Path(bank_kernel.__file__).read_bytes())
    home = str(tmp_path / "home")
    environment = {**os.environ, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home}
    code = (
        "import kernel, numpy; x = numpy.ones((1, 5, 5), 'f4'); "
        "print(kernel.run_kernel(x, x, x[:, :1, :1], [2], [1], [1], 1).item())"
    )
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.stdout.strip() == "1.0", run.stderr


def test_outputs_come_in_the_order_given_with_any_other_filter_last():
    filters = [Bilateral(1, 20), Bilateral(2, 9, "median"), Bilateral(2, 50)]
    bank, image = FilterBank(filters, [Lines(2, 0.5, 2)], [nn.Identity()]), grey(2, 1, 12, 9)
    outputs = bank(image)
    assert outputs.shape[1] == len(bank.names) == 6
    torch.testing.assert_close(outputs[:, :3], torch.cat([FilterBank([each])(image) for each in filters], 1))
    assert torch.equal(outputs[:, 5:], image)


def test_a_line_filter_keeps_stripes_along_it_and_removes_those_across():
    stripes = (torch.arange(32.0) % 2)[:, None].expand(1, 1, 32, 32)
    along, across = FilterBank([], [Lines(2, 0.2, 2)])(stripes)[0, :, 8:-8]
    assert along.std() > 0.49 and across.std() < 0.03


@pytest.mark.parametrize(
    ("bilaterals", "lines", "message"),
    [
        ([], [], "number of filters"),
        ([{"sigma_px": 1e6, "sigma_range": 1}], [], "sigma_px"),
        ([{"sigma_px": 1, "sigma_range": 0}], [], "sigma_range"),
        ([{"sigma_px": 1, "sigma_range": float("nan")}], [], "sigma_range"),
        ([{"sigma_px": 1, "sigma_range": 1, "guide": "mean"}], [], "median"),
        ([{"sigma": 1}], [], "sigma_px, sigma_range, guide"),
        ([[1, 2]], [], "mapping"),
        ([], [{"along_px": 2, "across_px": 1, "angles": 0}], "angles"),
    ],
)
def test_a_wrong_filter_is_named(bilaterals, lines, message):
    with pytest.raises(ValueError, match=message):
        FilterBank(bilaterals, lines)


def test_the_small_filters_match_scipy_and_opencv():
    image = grey(1, 1, 13, 9)
    plane = image[0, 0].numpy()
    np.testing.assert_array_equal(Median3x3()(image)[0, 0], cv2.medianBlur(plane, 3))
    np.testing.assert_allclose(
        Blur(2)(image)[0, 0], ndimage.gaussian_filter(plane, 2, mode="nearest", radius=6), atol=1e-3
    )
    sobel = np.hypot(*(ndimage.sobel(plane, axis, mode="nearest") for axis in (0, 1)))
    np.testing.assert_allclose(sobel_magnitude(image)[0, 0], sobel / 4, atol=1e-3)
