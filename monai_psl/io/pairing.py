"""Find each input scan's counterpart among the denoised or reference scans, and check that it is one."""

from collections import defaultdict
from contextlib import closing
from os import PathLike
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_psl.console import Console
from monai_psl.errors import PslError, ScanError
from monai_psl.io import Scan, find_scans
from monai_psl.io.encoding import Scale
from monai_psl.io.suffixes import split_suffix
from monai_psl.paths import user_path

# Once noise and fine detail are blurred away, two scans of one anatomy differ by far less than this.
MAX_COARSE_DIFFERENCE_HU = 100.0
COARSE_BLUR_PX = 4.0
POSITION_TOLERANCE_MM = 0.5


class Counterparts:
    """The denoised or the reference scans, as `role` says."""

    def __init__(self, scans: list[Scan], role: str) -> None:
        self.scans, self.role = scans, role
        self._by_file: dict[Path, list[Scan]] = defaultdict(list)
        self._by_name: dict[Path, list[Scan]] = defaultdict(list)
        for scan in scans:
            self._by_file[_first_file(scan)].append(scan)
            self._by_name[_stem(scan.name)].append(scan)

    @classmethod
    def under(cls, path: str | PathLike, role: str, scale: Scale | None, console: Console) -> "Counterparts":
        """Those under a path, our own output included."""
        found = find_scans(user_path(path), scale=scale, include_own_output=True)
        failed = [f"Failed: {skip.path}: {skip.reason}" for skip in found.failed]
        if not found.scans:
            raise PslError("\n".join([f"Found no {role} scan in {path}.", *failed, *found.skip_counts()]))
        for line in failed:
            console.warn(line)
        return cls(found.scans, role)

    def of(self, scan: Scan) -> Scan:
        """The one that has `scan`'s relative path. If each side has only one scan, names need not agree."""
        if scan.alone and len(self.scans) == 1:
            matches = self.scans
        else:
            named = [other for name in {scan.name, _stem(scan.name)} for other in self._by_name[name]]
            matches = self._by_file[_first_file(scan)] or named
        if len(matches) != 1:
            raise ScanError(
                f"no single {self.role} scan has the same relative path. Lay the folders out alike, choose a "
                "series with --series, or name one scan on each side"
            )
        with closing(matches[0]) as match:
            _check_grid(scan, match, self.role)
            _check_anatomy(scan, match, self.role)
        return match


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
        difference = (scan.read(index, index + 1) - other.read(index, index + 1))[0]
        difference = ndimage.gaussian_filter(difference, COARSE_BLUR_PX, mode="mirror", truncate=3.0)
        difference = difference[~np.isnan(difference)]
        if difference.size and difference.std() > MAX_COARSE_DIFFERENCE_HU:
            raise ScanError(
                f"slice {index + 1} of the {role} scan does not show the input's anatomy. Check that it is "
                "the same scan, in HU, and neither flipped nor reordered"
            )
