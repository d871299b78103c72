"""The report in headless Chromium."""

import re
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import monai_psl
from monai_psl.evaluation.viewer import _encode
from monai_psl.io import write_nifti
from monai_psl.noise import make_phantom, simulate_scan
from tests.evaluation.test_phantom import RING, noise, phantom
from tests.io.builders import series

PIXELS = "canvas => canvas.toDataURL()"


@pytest.fixture(scope="module")
def reports(pair, tmp_path_factory):
    """Of an abdomen in DICOM, of a head stored back to front, and of a phantom."""
    home = tmp_path_factory.mktemp("reports")
    head = simulate_scan(make_phantom(2, 160, pixel_mm=1.4, region="head"), pixel_mm=1.4, noise_hu=5)
    rods = phantom(RING, 6)
    pairs = {
        "abdomen": pair,
        "head": [one.numpy() for one in head],
        "phantom": (rods, rods + noise(rods.shape, 10)),
    }
    for name, (clean, noisy) in pairs.items():
        paths = [home / name / role for role in ("low.nii", "out.nii")]
        for path, image in zip(paths, (noisy, (clean + noisy) / 2), strict=True):
            if name == "abdomen":
                series(path.with_suffix(""), image, InstanceNumber=lambda index: 50 - index)
            else:
                nib.save(nib.as_closest_canonical(nib.load(write_nifti(image, path.with_stem("lps")))), path)
                path.with_stem("lps").unlink()
        paths = [path.with_suffix("") for path in paths] if name == "abdomen" else paths
        monai_psl.evaluate(*paths, home / name / "report")
    (home / "elsewhere.html").write_text("<p>Another page")
    return home


@pytest.fixture
def opened(browser, reports):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))

    def open_report(name):
        page.goto((reports / name / "report/report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert errors == []


def centre(page):
    return tuple(map(int, re.search(r"row (\d+), column (\d+)", page.text_content(".place")).groups()))


def test_a_slice_shows_its_number_place_and_own_pixels_and_the_zoom_stays_put(opened, pair):
    page = opened("abdomen")
    page.click(".whole", position={"x": 200, "y": 300})
    row, column = place = centre(page)
    for number in (1, 4):
        page.select_option(".slice", str(number))
        assert centre(page) == place
        assert f"{pair[1][number - 1, row - 1, column - 1]:.0f} HU before" in page.text_content(".place")
    assert page.text_content(".slice option:checked") == "4 of 4, instance 47, at 3.0 mm"


def test_the_page_gets_every_value_and_has_drawn_by_the_time_it_has_loaded(opened):
    image = np.random.default_rng(0).normal(0, 120, (8, 50)).round()
    image[2, 5:9], image[3, :3] = np.nan, (32767, -32767, 0)
    page = opened("abdomen")
    assert np.array_equal(
        page.evaluate("parts => [...decode(parts)]", _encode(image)), image.ravel(), equal_nan=True
    )
    page.add_init_script("onload = () => { window.drawn = document.querySelector('.place').textContent }")
    page.reload()
    assert "HU after" in page.evaluate("drawn")


def test_after_back_the_controls_and_the_images_agree(opened, reports):
    page = opened("abdomen")
    page.select_option(".slice", "1")
    page.select_option(".window", "-1350,150")
    page.goto((reports / "elsewhere.html").as_uri())
    page.go_back()
    shown, number, window = (
        page.eval_on_selector(".whole", PIXELS),
        *map(page.input_value, (".slice", ".window")),
    )
    page = opened("abdomen")
    page.select_option(".slice", str(number))
    page.select_option(".window", window)
    assert page.eval_on_selector(".whole", PIXELS) == shown


@pytest.mark.parametrize(("name", "sign"), [("abdomen", 1), ("head", -1)])
def test_arrow_keys_move_the_zoom_the_way_they_point(opened, name, sign):
    page = opened(name)
    page.click(".whole")
    start, before = centre(page), page.eval_on_selector(".zoom", PIXELS)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Shift+ArrowRight")
    assert np.subtract(centre(page), start).tolist() == [2 * sign, 16 * sign]
    assert page.eval_on_selector(".zoom", PIXELS) != before


@pytest.mark.parametrize(("name", "window"), [("head", "Brain"), ("abdomen", "Soft"), ("phantom", "Soft")])
def test_a_scan_opens_in_its_window_and_fits_a_phone(opened, name, window):
    page = opened(name)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.text_content(".window option:checked").startswith(window)
    assert page.eval_on_selector_all("html, .card", "all => all.every(e => e.scrollWidth <= e.clientWidth)")
    boxes = {label.text_content(): label.bounding_box() for label in page.locator(".profile text").all()}
    assert {"HU", "Distance (mm)"} < set(boxes)
    assert all(box["height"] >= 12 and 0 <= box["x"] <= 390 - box["width"] for box in boxes.values())


def test_abbreviations_are_spelt_out(opened):
    text = opened("phantom").inner_text("body")
    used = set(re.findall(r"\b[A-Z]{2,}\d*\b", text))
    assert {"HU", "CNR", "TTF50"} <= used
    assert [word for word in used if f"({word}" not in text and f"{word} is where" not in text] == []


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs poppler-utils")
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_it_prints_with_its_images_side_by_side(opened, paper, tmp_path):
    page = opened("phantom")
    # Once each canvas is one known colour, its place and shape on the paper can be read back.
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 0, 255), (0, 255, 255)]
    for canvas, colour in zip(page.locator("canvas").all(), colours, strict=True):
        canvas.evaluate(
            f"c => Object.assign(c.getContext('2d'), {{fillStyle: 'rgb{colour}'}}).fillRect(0, 0, 999, 999)"
        )
    page.pdf(path=tmp_path / "report.pdf", format=paper)
    subprocess.run(["pdftoppm", "-r", "40", "-png", "report.pdf", "page"], cwd=tmp_path, check=True)
    sheets = np.concatenate([Image.open(path).convert("RGB") for path in sorted(tmp_path.glob("page*"))])
    boxes = []
    for colour in colours:
        painted = np.isclose(sheets, colour, atol=3).all(axis=2)
        (box,) = ndimage.find_objects(painted.astype(int))
        height, width = painted[box].shape
        assert painted[box].mean() > 0.97 and height == pytest.approx(width, abs=2) and width > 80
        boxes.append(box)
    assert boxes[2][0] == boxes[4][0]
    assert boxes[0][0] == boxes[1][0] and boxes[1][0].stop < boxes[2][0].start
    text = subprocess.run(
        ["pdftotext", "report.pdf", "-"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert all(words in text for words in ("Window: Soft tissue", "Distance (mm)", "Phantom study"))
