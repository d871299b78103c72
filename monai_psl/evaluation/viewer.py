"""What the report's viewer needs of a scan: which slices, their pixels, and how to open them."""

import base64
from typing import Any

import numpy as np

from monai_psl.evaluation.assessment import Assessment
from monai_psl.evaluation.evenness import TILE_PX
from monai_psl.evaluation.regions import FAT_HU, smooth
from monai_psl.evaluation.tallies import Summary
from monai_psl.evaluation.verdicts import MIN_EVENNESS
from monai_psl.io import Scan

WINDOWS_HU = {
    "soft tissue": (-160, 240),
    "liver": (-25, 175),
    "lung": (-1350, 150),
    "bone": (-450, 1050),
    "brain": (0, 80),
}
BRAIN_HU = (5.0, 50.0)
# The page's script knows these two values.
PADDING, FAR_STEP = -32768, -128
ZOOM_PX = 96


def viewer_data(assessment: Assessment, summary: Summary, slices_shown: int) -> dict[str, Any]:
    """The viewer's slices, encoded so that the scan can be closed, and the window to open them in."""
    source = assessment.scans["input"]
    patches = _patches(assessment, summary)
    indices = _chosen_slices(assessment, summary, patches, slices_shown)
    images = {
        index: {name: scan.read(index, index + 1)[0] for name, scan in assessment.scans.items()}
        for index in sorted(indices)
    }
    opening = images[indices[0]]["input"]
    window = _window([shown["input"] for shown in images.values()], summary)
    inserts = summary["phantom"]["inserts"] if summary["phantom"] else []
    scale_hu = np.nanmax([summary["noise_hu"]["input"], summary["change_rms_hu"] / 2, 1.0])
    return {
        "shape": summary["shape"][1:],
        "flips": flips(source),
        "pixelMm": summary["pixel_mm"],
        "zoomPx": min(ZOOM_PX, *summary["shape"][1:]),
        "differenceHu": round(3 * scale_hu),
        "window": window,
        "opening": indices[0] + 1,
        "centre": [at - 1 for at in _faintest(inserts)["centre_px"]]
        if inserts
        else _detail(opening, WINDOWS_HU[window]),
        "slices": [
            {
                "number": index + 1,
                "label": _label(source, index),
                "regions": [[roi.row, roi.column, roi.size_px] for roi in assessment.noise.rois[index]],
                "patches": patches.get(index, []),
                "images": {name: _encode(image) for name, image in shown.items()},
            }
            for index, shown in images.items()
        ],
    }


def upright(image: np.ndarray, scan: Scan) -> np.ndarray:
    """A slice as radiologists view it: front or head at the top, the patient's right on the left."""
    return np.flip(image, tuple(axis for axis, flipped in enumerate(flips(scan)) if flipped))


def flips(scan: Scan) -> list[bool]:
    """Whether the rows, and the columns, must be reversed for that."""
    # DICOM is stored as it is viewed. Other formats often run towards the front, or to the right.
    if scan.format == "dicom":
        return [False, False]
    return [bool(step[np.abs(step).argmax()] > 0) for step in scan.affine()[:3, 1::-1].T]


def _label(scan: Scan, index: int) -> str:
    instance = scan.instance_numbers[index]
    known = "" if instance is None else f", instance {instance}"
    return f"{index + 1} of {scan.shape[0]}{known}, at {scan.locations_mm[index]:z.1f} mm"


def _patches(assessment: Assessment, summary: Summary) -> dict[int, list[list[int]]]:
    """By slice, the tiles that lost far less grain than others did."""
    if not summary["evenness"]:
        return {}
    little = MIN_EVENNESS * summary["evenness"]["most_removed"]
    return {
        index: [[*corner, TILE_PX] for corner in tiles.corners_px[tiles.removed < little].tolist()]
        for index, tiles in assessment.evenness.by_slice.items()
    }


def _faintest(inserts: list[Summary]) -> Summary:
    """Of those that gave a transfer function, if any did: it is the one that a denoiser blurs most."""
    return min(inserts, key=lambda insert: (not insert["ttf"], abs(insert["contrast_hu"]["input"])))


def _chosen_slices(
    assessment: Assessment, summary: Summary, patches: dict[int, list[list[int]]], count: int
) -> list[int]:
    """The slices that show what was found, the one to open first, and others spread over the scan."""
    total, phantom = summary["shape"][0], summary["phantom"]
    codes = {verdict["code"] for verdict in summary["verdicts"]}
    change_hu = np.nan_to_num(assessment.edges["high_contrast"].change_by_slice_hu)
    worst = int(change_hu.argmax()) if change_hu.any() else total // 2
    wanted = [sum(_faintest(phantom["inserts"])["slices"]) // 2 - 1] if phantom and phantom["inserts"] else []
    if "patchy" in codes:
        wanted.append(max(patches, key=lambda index: len(patches[index])))
    wanted += [worst, total // 2] if "anatomy_leaked" in codes else [total // 2, worst]
    wanted += [total * eighths // 8 for eighths in (1, 7, 2, 6)]
    return list(dict.fromkeys(wanted))[:count]


def _window(images: list[np.ndarray], summary: Summary) -> str:
    """Brain for a head, lung where there is little else, and otherwise soft tissue."""
    tissues = summary["shift_hu"]
    if "lung" in tissues and summary["noise_measured_in"] == "other tissue":
        return "lung"
    heads = sum(_shows_brain(smooth(image)) for image in images)
    return "brain" if not summary["phantom"] and 3 * heads >= len(images) else "soft tissue"


def _shows_brain(smoothed: np.ndarray) -> bool:
    """Much of the body has the brain's values and little is fat. Muscle and organs are denser."""
    body = smoothed[smoothed > -300]
    brain, fat = (np.count_nonzero((body > low) & (body < high)) for low, high in (BRAIN_HU, FAT_HU))
    return bool(brain > 0.4 * body.size and fat < 0.12 * body.size)


def _detail(image: np.ndarray, window_hu: tuple[int, int]) -> list[int]:
    """Where to start the zoom: among what the window shows, where that has some structure."""
    smoothed = smooth(np.nan_to_num(image, nan=-2000))
    shown = (smoothed > max(window_hu[0], -950)) & (smoothed < window_hu[1])
    structure = np.abs(smoothed - smooth(smoothed, 4)).clip(max=20)
    interest = smooth(np.where(shown, structure + 5, -10), ZOOM_PX / 4)
    return [int(index) for index in np.unravel_index(interest.argmax(), image.shape)]


def _encode(image: np.ndarray) -> list[str]:
    """Whole HU, so that the page can apply any window: a byte for each step, and the values after far steps.

    A browser inflates only in the background, and a page that is printed as it loads would have no images.
    """
    values = np.where(np.isnan(image), PADDING, np.rint(image).clip(PADDING + 1, -PADDING - 1)).ravel()
    steps = np.diff(values, prepend=0)
    far = np.abs(steps) >= -FAR_STEP
    parts = np.where(far, FAR_STEP, steps).astype(np.int8), values[far].astype("<i2")
    return [base64.b64encode(part.tobytes()).decode() for part in parts]
