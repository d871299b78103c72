"""The HTML report: one file that holds its pictures, styles and script, and loads nothing."""

import base64
import zlib
from typing import Any

import jinja2
import numpy as np

from monai_psl import __version__
from monai_psl.evaluation import figures
from monai_psl.evaluation.assessment import Assessment
from monai_psl.evaluation.outputs import format_number
from monai_psl.evaluation.regions import smooth
from monai_psl.evaluation.tallies import Summary
from monai_psl.io import Scan

# The page's script knows this value as padding.
PADDING = -32768
ZOOM_PX = 96


def draw_section(assessment: Assessment, summary: Summary, slices_shown: int) -> dict[str, Any]:
    """The charts and the viewer's slices for one scan, encoded so that the scan can be closed."""
    charts: dict[str, str] = {}
    if summary["flat_regions"]:
        charts |= {"noise": figures.noise_chart(assessment), "spectrum": figures.spectrum_chart(assessment)}
    if any(tally.transfers(assessment.noise.input_hu) for tally in assessment.edges.values()):
        charts["sharpness"] = figures.sharpness_chart(assessment)
    if summary["shift_hu"]:
        charts["shift"] = figures.shift_chart(summary["shift_hu"])
    scale_hu = np.nanmax([summary["noise_hu"]["input"], summary["change_rms_hu"] / 2, 1.0])
    viewer = {
        "shape": summary["shape"][1:],
        "flips": _flips(assessment.scans["input"]),
        "pixelMm": summary["pixel_mm"],
        "zoomPx": min(ZOOM_PX, *summary["shape"][1:]),
        "differenceHu": round(3 * scale_hu),
        "slices": [_slice(assessment, index) for index in _chosen_slices(assessment, slices_shown)],
    }
    return {"charts": charts, "viewer": viewer}


def render_report(scans: list[Summary], sections: dict[int, dict[str, Any]]) -> str:
    """The page. `sections` holds the pictures of those scans that have them, by scan number."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = format_number
    return environment.get_template("report.html").render(
        scans=scans, sections=sections, labels=figures.LABELS, colours=figures.COLOURS, version=__version__
    )


def upright(image: np.ndarray, scan: Scan) -> np.ndarray:
    """A slice as radiologists view it: front or head at the top, the patient's right on the left."""
    return np.flip(image, tuple(axis for axis, flipped in enumerate(_flips(scan)) if flipped))


def _flips(scan: Scan) -> list[bool]:
    # DICOM is stored as it is viewed. Other formats often run towards the front, or to the right.
    if scan.format == "dicom":
        return [False, False]
    return [bool(step[np.abs(step).argmax()] > 0) for step in scan.affine()[:3, 1::-1].T]


def _chosen_slices(assessment: Assessment, count: int) -> list[int]:
    """The slice whose edges changed most, where a leak would show, and others spread over the scan."""
    total = assessment.scans["input"].shape[0]
    change_hu = np.nan_to_num(assessment.edges["high_contrast"].change_by_slice_hu)
    worst = int(change_hu.argmax()) if change_hu.any() else total // 2
    return sorted({worst, *(total * part // count for part in range(1, count))})


def _slice(assessment: Assessment, index: int) -> dict[str, Any]:
    images = {name: scan.read(index, index + 1)[0] for name, scan in assessment.scans.items()}
    rois = assessment.flat_rois(index, images["input"])
    return {
        "number": index + 1,
        "centre": _soft_tissue_detail(images["input"]),
        "regions": [[roi.row, roi.column, roi.size_px] for roi in rois],
        "images": {name: _encode(image) for name, image in images.items()},
    }


def _soft_tissue_detail(image: np.ndarray) -> list[int]:
    """Where to start the zoom: among soft tissue that has some structure."""
    smoothed = smooth(np.nan_to_num(image, nan=-1000))
    tissue = np.abs(smoothed - 50) < 200
    structure = np.abs(smoothed - smooth(smoothed, 4)).clip(max=20)
    interest = smooth(np.where(tissue, structure + 5, -10), ZOOM_PX / 4)
    return [int(index) for index in np.unravel_index(interest.argmax(), image.shape)]


def _encode(image: np.ndarray) -> str:
    """Whole HU as deflated 16-bit integers, so that the page can apply any window."""
    values = np.where(np.isnan(image), PADDING, np.rint(image).clip(PADDING + 1, -PADDING - 1))
    return base64.b64encode(zlib.compress(values.astype("<i2").tobytes(), 3)).decode()
