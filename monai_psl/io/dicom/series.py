"""Gather DICOM files into series, and fail a whole series for one bad file."""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom.dataset import FileDataset
from pydicom.uid import UID

from monai_psl.errors import ScanError
from monai_psl.io.derivation import KINDS, Mark
from monai_psl.io.dicom.elements import integer, raw, tag, text
from monai_psl.io.dicom.eligibility import check_class
from monai_psl.io.dicom.files import open_dicom
from monai_psl.io.dicom.instance import Frame, read_frames, sop_identity
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.dicom.stacks import parallel_groups
from monai_psl.io.encoding import Scale
from monai_psl.io.scan import NotEligible, Skip, damaged, reading

_SERIES_NUMBER_STEP = 10_000


@dataclass
class _Series:
    study: Hashable
    number: int | None
    has_uid: bool
    mark: Mark | None
    files: dict[Path, list[Frame]] = field(default_factory=dict)
    faults: list[Skip] = field(default_factory=list)

    def has_hole(self) -> bool:
        numbers = {frames[0].number or 0 for frames in self.files.values()}
        return max(numbers) - min(numbers) >= len(numbers)


class SeriesCollector:
    def __init__(
        self, root: Path, *, scale: Scale | None, numbers: set[int] | None, include_own_output: bool
    ) -> None:
        self._root, self._scale, self._numbers, self._include_own = root, scale, numbers, include_own_output
        self._series: dict[Hashable, _Series] = {}
        self._taken: dict[Hashable, set[int | None]] = defaultdict(set)
        self._strays: list[Skip] = []
        self._suspects: list[Skip] = []

    def add(self, path: Path) -> None:
        """Take one file. Raises `NotEligible` for a skip; faults come out of `scans`."""
        series = None
        try:
            with reading(path), open_dicom(path) as (dataset, stream):
                series = self._series_of(path, dataset)
                series.files[path] = read_frames(path, dataset, stream, self._scale)
        except NotEligible:
            raise
        except ScanError as error:
            (series.faults if series else self._strays).append(Skip(path, str(error)))

    def suspect(self, path: Path) -> None:
        """Note a file that is no DICOM, but may be what is left of a slice."""
        self._suspects.append(Skip(path, str(damaged(path, "it is not DICOM, and its series lacks a slice"))))

    def scans(self, skipped: list[Skip], failed: list[Skip]) -> list[DicomScan]:
        """The whole series. Adds repeated files to `skipped`, and one entry for each fault to `failed`."""
        failed += self._blame_neighbours()
        scans = []
        for series in self._series.values():
            if series.faults:
                more = len(series.faults) - 1
                first = series.faults[0]
                others = f" ({more} more of its files failed too)" if more else ""
                failed.append(Skip(first.path, f"{_title(series)} is left out: {first.reason}{others}"))
                continue
            try:
                frames = list(_without_repeats(series, skipped))
            except ScanError as error:
                failed.append(Skip(next(iter(series.files)), f"{_title(series)} is left out: {error}"))
                continue
            scans += [self._scan(series, part) for part in _parts(series, frames)]
        self._name(scans)
        return scans

    def _series_of(self, path: Path, dataset: FileDataset) -> _Series:
        study = (raw(dataset, "PatientID"), raw(dataset, "StudyInstanceUID"))
        number, series_uid = integer(dataset, "SeriesNumber"), raw(dataset, "SeriesInstanceUID")
        self._taken[study].add(number)
        sop_class, last = sop_identity(dataset)[0], max(map(int, dataset.keys()), default=0)
        if last > tag("Modality") or UID(sop_class).type == "SOP Class":
            check_class(dataset, sop_class)
        if last <= tag("SeriesNumber" if series_uid else "Rows"):
            raise damaged(path, "cut short in its header")  # so what it says of its series may be cut too
        if self._numbers is not None and number not in self._numbers:
            raise NotEligible("not the chosen series")
        mark = Mark.parse(text(dataset, "DerivationDescription"))
        if mark:
            mark.check_is_input(self._include_own)
        unnamed = (path.parent, number, raw(dataset, "SeriesDescription"), raw(dataset, "ConvolutionKernel"))
        key = (study, series_uid or unnamed)
        if key not in self._series:
            self._series[key] = _Series(study, number, bool(series_uid), mark)
        return self._series[key]

    def _blame_neighbours(self) -> list[Skip]:
        """Charge files too damaged to name their series to the one beside them. Returns those left over."""
        if not self._strays and not self._suspects:
            return []
        by_folder = defaultdict(list)
        for series in self._series.values():
            for folder in {path.parent for path in series.files}:
                by_folder[folder].append(series)
        left = []
        for stray in self._strays:
            beside = by_folder[stray.path.parent]
            blamed = beside if len(beside) == 1 else [series for series in beside if series.has_hole()]
            for series in blamed:
                series.faults.append(stray)
            if not blamed:
                left.append(stray)
        for suspect in self._suspects:
            for series in by_folder[suspect.path.parent]:
                if series.has_hole() and suspect.path.suffix == next(iter(series.files)).suffix:
                    series.faults.append(suspect)
        return left

    def _scan(self, series: _Series, frames: list[Frame]) -> DicomScan:
        scan = DicomScan(frames)
        scan.series_number = series.number
        scan.derived = series.mark.kind if series.mark else None
        taken = self._taken[series.study]
        for order, kind in enumerate(KINDS, start=1):
            number = abs(series.number or 0) % 2_000_000_000 + order * _SERIES_NUMBER_STEP
            while number in taken:
                number += len(KINDS) * _SERIES_NUMBER_STEP
            taken.add(number)
            scan.new_series_numbers[kind] = number
        return scan

    def _name(self, scans: list[DicomScan]) -> None:
        seen: Counter[Path] = Counter()
        for scan in scans:
            folders = {file.parent.relative_to(self._root) for file in scan.files}
            folder = Path(os.path.commonpath(folders))
            name = folder / ("series" if scan.series_number is None else f"series-{scan.series_number}")
            seen[name] += 1
            scan.name = name if seen[name] == 1 else name.with_name(f"{name.name}_{seen[name]}")
            scan.label = str(scan.name)


def _title(series: _Series) -> str:
    return "the series" if series.number is None else f"series {series.number}"


def _parts(series: _Series, frames: list[Frame]) -> list[list[Frame]]:
    """A scan has one size. With no UID, other geometry also means another series."""
    by_size = defaultdict(list)
    for frame in frames:
        by_size[frame.instance.shape, frame.instance.dtype].append(frame)
    if series.has_uid or any(frame.instance.frame_count > 1 for frame in frames):
        return list(by_size.values())
    return [part for group in by_size.values() for part in parallel_groups(group)]


def _without_repeats(series: _Series, skipped: list[Skip]) -> Iterator[Frame]:
    first_with_uid: dict[Hashable, Path] = {}
    for path, frames in series.files.items():
        sop_instance = frames[0].instance.sop_instance
        first = first_with_uid.setdefault(sop_instance or (frames[0].position, frames[0].number), path)
        if first != path and _same_content(series.files[first], frames):
            skipped.append(Skip(path, "a second copy of a file that is used"))
        elif first != path and sop_instance:
            raise ScanError(
                f"{first.name} and {path.name} have one SOP Instance UID but different contents; "
                "remove one, or export the series again"
            )
        else:
            yield from frames


def _same_content(ours: list[Frame], theirs: list[Frame]) -> bool:
    """The same slices, though an archive may have compressed one copy or touched its header."""
    with reading(theirs[0].instance.path):
        if filecmp.cmp(ours[0].instance.path, theirs[0].instance.path, shallow=False):
            return True
    return len(ours) == len(theirs) and all(
        (a.position, a.orientation, a.encoding) == (b.position, b.orientation, b.encoding)
        and np.array_equal(a.read(), b.read())
        for a, b in zip(ours, theirs, strict=True)
    )
