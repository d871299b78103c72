"""Find each input scan's counterpart among the denoised or reference scans, and check that it is one."""

from pathlib import Path

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.evaluation.regions import smooth
from monai_psl.io import Scan
from monai_psl.io.suffixes import split_suffix

# Once noise and fine detail are blurred away, two scans of one anatomy differ by far less than this.
MAX_COARSE_DIFFERENCE_HU = 100.0
COARSE_BLUR_PX = 4.0
POSITION_TOLERANCE_MM = 0.5


def find_counterpart(scan: Scan, candidates: list[Scan], role: str) -> Scan:
    """The candidate that has `scan`'s relative path. If each side has only one scan, names need not agree."""
    if scan.alone and len(candidates) == 1:
        matches = candidates
    else:
        matches = [other for other in candidates if _first_file(other) == _first_file(scan)]
        matches = matches or [
            other for other in candidates if _stem(other.name) in (scan.name, _stem(scan.name))
        ]
    if len(matches) != 1:
        raise ScanError(
            f"no single {role} scan has the same relative path. Lay the folders out alike, choose a series "
            "with --series, or name one scan on each side"
        )
    _check_grid(scan, matches[0], role)
    _check_anatomy(scan, matches[0], role)
    return matches[0]


def _first_file(scan: Scan) -> Path:
    return Path(min(scan.file_names))


def _stem(path: Path) -> Path:
    return path.with_name(split_suffix(path.name)[0])


def _check_grid(scan: Scan, other: Scan, role: str) -> None:
    def described(one: Scan) -> str:
        return "{} slices of {} x {} pixels of {:.3g} x {:.3g} mm".format(*one.shape, *one.pixel_mm)

    cure = "Both must be on one grid, with no resampling or cropping"
    if scan.shape != other.shape or not np.allclose(scan.pixel_mm, other.pixel_mm, rtol=0.01):
        raise ScanError(
            f"the input has {described(scan)}, but the {role} scan has {described(other)}. {cure}"
        )
    # Formats differ in where they count from, so only the distances between slices are compared.
    steps_mm, other_mm = (np.abs(np.diff(one.positions_mm[scan.stacks[0]])) for one in (scan, other))
    if not np.allclose(steps_mm, other_mm, atol=POSITION_TOLERANCE_MM):
        raise ScanError(f"the {role} scan's slices are not as far apart as the input's. {cure}")


def _check_anatomy(scan: Scan, other: Scan, role: str) -> None:
    slices = scan.shape[0]
    for index in sorted({0, slices // 2, slices - 1}):
        difference = smooth((scan.read(index, index + 1) - other.read(index, index + 1))[0], COARSE_BLUR_PX)
        difference = difference[~np.isnan(difference)]
        if difference.size and difference.std() > MAX_COARSE_DIFFERENCE_HU:
            raise ScanError(
                f"slice {index + 1} of the {role} scan does not show the input's anatomy. Check that it is "
                "the same scan, in HU, and neither flipped nor reordered"
            )
