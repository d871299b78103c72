"""A DICOM series as a scan."""

import math
import os
from collections import OrderedDict
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from threading import Lock

import numpy as np

from monai_psl.errors import ScanError
from monai_psl.io.calibration import check_calibration
from monai_psl.io.dicom.instance import Frame, Instance
from monai_psl.io.dicom.stacks import normal, parallel_groups, split_stacks
from monai_psl.io.encoding import Encoding
from monai_psl.io.scan import LPS_TO_RAS, Acquisition, Scan

_CACHE_PIXELS = 128 * 512 * 512
_CACHE_SLICES = 4096
_CACHING = Lock()


class DicomScan(Scan):
    """Frames of one size from one series.

    Attributes:
        study_numbers: The series numbers that its study uses.
        repeat: How many earlier scans of its study would give a derived series the same number.
    """

    format = "dicom"
    study_numbers: Container[int | None] = ()
    repeat = 0

    def __init__(self, frames: Sequence[Frame], scanner: Acquisition) -> None:
        stacks = split_stacks(frames)
        self.frames = [frame for stack in stacks for _, frame in stack]
        self.positions_mm = np.array([position for stack in stacks for position, _ in stack])
        self.stacks = [range(*ends) for ends in pairwise(accumulate(map(len, stacks), initial=0))]
        self.instances = list({frame.instance.source: frame.instance for frame in self.frames}.values())
        self.sources = [instance.source for instance in self.instances]
        typical = max(stacks, key=len)[0][1]
        self.shape, self.dtype = (len(frames), *typical.instance.shape), typical.instance.dtype
        self.pixel_mm, self.has_spacing = (typical.pixel_mm[0], typical.pixel_mm[1]), typical.has_spacing
        kvp, current_ma, exposure_mas, ctdi_mgy = map(_mean, zip(*(f.exposure for f in frames), strict=True))
        self.acquisition = replace(
            scanner,
            kernel=typical.kernel,
            thickness_mm=typical.thickness_mm,
            kvp=kvp,
            tube_current_ma=current_ma,
            exposure_mas=exposure_mas,
            ctdi_vol_mgy=ctdi_mgy,
        )
        self._cache: OrderedDict[int, np.ndarray] | None = None
        self._inflated: tuple[Instance, bytes] | None = None

    @property
    def file_names(self) -> list[str]:
        return [source.name for source in self.sources]

    @property
    def source(self) -> Path:
        if len(self.sources) == 1:
            return self.sources[0].path
        folders = {source.path.parent for source in self.sources}
        return folders.pop() if len(folders) == 1 else Path(os.path.commonpath(folders))

    @property
    def instance_numbers(self) -> list[int | None]:
        return [frame.number for frame in self.frames]

    def check_values(self, *, scaled: bool) -> None:
        if not scaled and self.derived != "denoised" and any(each.may_be_raw for each in self.instances):
            check_calibration(frame.encoding.rescale(self._read(frame)).ravel() for frame in self.frames)

    def keep_recent(self) -> None:
        """Until `close`, keep the latest slices, so that a writer need not decode them again."""
        self._cache = self._cache or OrderedDict()

    def stored(self, start: int, stop: int) -> Sequence[np.ndarray]:
        cache = OrderedDict() if self._cache is None else self._cache
        with _CACHING:
            known = {index: cache[index] for index in range(start, stop) if index in cache}
        missing = [index for index in range(start, stop) if index not in known]
        frames = [self.frames[index] for index in missing]
        if len(frames) > 1 and frames[0].instance.compressed:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:  # the codecs release the GIL
                fresh = dict(zip(missing, pool.map(self._read, frames), strict=True))
        else:
            fresh = dict(zip(missing, map(self._read, frames), strict=True))
        with _CACHING:
            cache.update(fresh)
            while len(cache) > min(_CACHE_PIXELS // (self.shape[1] * self.shape[2]) + 1, _CACHE_SLICES):
                cache.popitem(last=False)
        known |= fresh
        return [known[index] for index in range(start, stop)]

    def _read(self, frame: Frame) -> np.ndarray:
        instance, held = frame.instance, self._inflated
        if not instance.is_deflated or instance.frame_count == 1:
            return frame.read()
        if held is None or held[0] is not instance:
            held = self._inflated = (instance, instance.inflated())
        return frame.read(held[1])

    def encoding(self, index: int) -> Encoding:
        return self.frames[index].encoding

    def close(self) -> None:
        super().close()
        self._cache = self._inflated = None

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
            np.ptp(self.positions_mm[: steps + 1]) / steps if steps else first.thickness_mm or first.step_mm
        )
        if not exact and steps and first.position and last.position:
            lps[:3, 2] = np.subtract(last.position, first.position) / steps
        return LPS_TO_RAS @ lps

    def _irregularity(self) -> str | None:
        if not all(frame.position and frame.orientation for frame in self.frames):
            return "slices with no position or orientation"
        if not all(frame.has_spacing for frame in self.frames):
            return "no PixelSpacing"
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


def _mean(values: Sequence[float]) -> float | None:
    known = [value for value in values if not math.isnan(value)]
    return float(f"{math.fsum(value / len(known) for value in known):.6g}") if known else None
