"""A DICOM series as a scan."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.dicom.instance import Frame
from monai_psl.io.dicom.stacks import normal, parallel_groups, split_stacks
from monai_psl.io.encoding import Encoding
from monai_psl.io.scan import LPS_TO_RAS, Scan

_CACHE_PIXELS = 128 * 512 * 512


class DicomScan(Scan):
    """Frames of one size from one series.

    Attributes:
        new_series_numbers: For each kind of output, a number that its study does not use.
    """

    format = "dicom"

    def __init__(self, frames: Sequence[Frame]) -> None:
        stacks = split_stacks(frames)
        self.frames = [frame for stack in stacks for _, frame in stack]
        self.positions_mm = np.array([position for stack in stacks for position, _ in stack])
        self.stacks = [range(*ends) for ends in pairwise(accumulate(map(len, stacks), initial=0))]
        self.instances = list({frame.instance.path: frame.instance for frame in self.frames}.values())
        self.files = tuple(instance.path for instance in self.instances)
        typical = max(stacks, key=len)[0][1]
        self.shape = (len(frames), *typical.instance.shape)
        self.dtype, self.kernel = typical.instance.dtype, typical.kernel
        self.pixel_mm = (typical.pixel_mm[0], typical.pixel_mm[1])
        self.new_series_numbers: dict[str, int] = {}
        self._cache: dict[int, np.ndarray] | None = None

    def keep_recent(self) -> None:
        """Until `close`, keep the latest slices, so that a writer need not decode them again."""
        self._cache = self._cache or {}

    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        known = dict(self._cache or {})  # a copy, as another thread may be reading ahead
        missing = [index for index in range(start, stop) if index not in known]
        frames = [self.frames[index] for index in missing]
        if len(frames) > 1 and frames[0].instance.compressed:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:  # the codecs release the GIL
                fresh = dict(zip(missing, pool.map(Frame.read, frames), strict=True))
        else:
            fresh = dict(zip(missing, map(Frame.read, frames), strict=True))
        if fresh and self._cache is not None:
            room = _CACHE_PIXELS // (self.shape[1] * self.shape[2]) + 1
            self._cache = dict(list((self._cache | fresh).items())[-room:])
        known |= fresh
        return [known[index] for index in range(start, stop)]

    def encoding(self, index: int) -> Encoding:
        return self.frames[index].encoding

    def close(self) -> None:
        self._cache = None

    def is_regular(self) -> bool:
        return self._irregularity() is None

    def affine(self, *, exact: bool = True) -> np.ndarray:
        """As for any scan. Unless `exact`, the matrix that fits the first stack's two ends will do."""
        if exact and (fault := self._irregularity()):
            raise ScanError(f"NIfTI cannot hold this series, which has {fault}; write it as DICOM")
        first, last = self.frames[0], self.frames[self.stacks[0][-1]]
        steps = len(self.stacks[0]) - 1
        orientation = np.reshape(first.orientation or (1, 0, 0, 0, 1, 0), (2, 3))
        lps = np.eye(4)
        lps[:3, :2] = orientation.T * first.pixel_mm[::-1]
        lps[:3, 3] = first.position or 0
        lps[:3, 2] = normal(first) * (
            np.ptp(self.positions_mm[: steps + 1]) / steps if steps else first.thickness_mm
        )
        if not exact and steps and first.position and last.position:
            lps[:3, 2] = np.subtract(last.position, first.position) / steps
        return LPS_TO_RAS @ lps

    def _irregularity(self) -> str | None:
        if not all(frame.position and frame.orientation for frame in self.frames):
            return "slices with no position or orientation"
        if len(parallel_groups(self.frames)) > 1:
            return "slices that differ in orientation or pixel size"
        if len({len(stack) for stack in self.stacks}) > 1:
            return "stacks of different lengths"
        corners = np.array([frame.position for frame in self.frames]).reshape(len(self.stacks), -1, 3)
        depth = corners.shape[1]
        step_mm = np.ptp(self.positions_mm[:depth]) / max(depth - 1, 1)
        tolerance_mm = max(0.051, 0.01 * step_mm)  # positions are often rounded to 0.1 mm
        if np.abs(corners - corners[0]).max() > tolerance_mm:
            return "stacks at different positions"
        if np.abs(corners[0] - np.linspace(corners[0, 0], corners[0, -1], depth)).max() > tolerance_mm:
            return "uneven slice spacing or a gap"
        if (
            np.linalg.norm(np.cross(corners[0, -1] - corners[0, 0], normal(self.frames[0])))
            > 2 * tolerance_mm
        ):
            return "gantry tilt"
        return None
