"""Gather DICOM files into series, and fail a whole series for one bad file."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom.dataset import FileDataset
from pydicom.uid import UID

from monai_psl.errors import ScanError
from monai_psl.io.derivation import Mark
from monai_psl.io.dicom.elements import integer, raw, shown, tag, text
from monai_psl.io.dicom.eligibility import check_class
from monai_psl.io.dicom.files import open_dicom
from monai_psl.io.dicom.instance import Frame, read_frames, sop_identity
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.dicom.series_identity import SOURCE_NUMBERS
from monai_psl.io.dicom.stacks import parallel_groups
from monai_psl.io.encoding import Scale
from monai_psl.io.problems import NotEligible, Skip, damaged, reading
from monai_psl.io.scan import Acquisition
from monai_psl.io.sources import SourceFile


@dataclass
class _Series:
    study: Hashable
    number: int | None
    has_uid: bool
    mark: Mark | None
    scanner: Acquisition
    files: dict[SourceFile, list[Frame]] = field(default_factory=dict)
    faults: list[Skip] = field(default_factory=list)

    @cached_property
    def has_hole(self) -> bool:
        numbers = {frames[0].number or 0 for frames in self.files.values()}
        return max(numbers) - min(numbers) >= len(numbers)


class SeriesCollector:
    def __init__(
        self, *, scale: Scale | None, chosen: set[int | str] | None, include_own_output: bool
    ) -> None:
        self._scale, self._chosen, self._include_own = scale, chosen, include_own_output
        self._series: dict[Hashable, _Series] = {}
        self._numbers: dict[Hashable, set[int | None]] = defaultdict(set)
        self._repeats: Counter[Hashable] = Counter()
        self._strays: list[Skip] = []

    def add(self, source: SourceFile) -> None:
        """Take one file. Raises `NotEligible` for a skip; faults come out of `scans`."""
        series = None
        try:
            with reading(source.path), open_dicom(source) as (dataset, stream):
                series = self._series_of(source.path, dataset)
                series.files[source] = read_frames(source, dataset, stream, self._scale)
        except NotEligible:
            raise
        except ScanError as error:
            (series.faults if series else self._strays).append(Skip(source.path, str(error)))

    def scans(
        self, skipped: list[Skip], failed: list[Skip], suspects: list[Path], absent: list[Skip]
    ) -> list[DicomScan]:
        """The whole series. Adds repeated files to `skipped`, and one entry for each fault to `failed`.

        Args:
            suspects: Files that are no DICOM, but may be what is left of a slice.
            absent: Links that lead nowhere.
        """
        lacking = [
            Skip(path, str(damaged(path, "it is not DICOM, and its series lacks a slice")))
            for path in suspects
        ]
        failed += self._blame_neighbours(lacking, absent)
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
                failed.append(Skip(next(iter(series.files)).path, f"{_title(series)} is left out: {error}"))
                continue
            scans += [self._scan(series, part) for part in _parts(series, frames)]
        return scans

    def _series_of(self, path: Path, dataset: FileDataset) -> _Series:
        study = (raw(dataset, "PatientID"), raw(dataset, "StudyInstanceUID"))
        number, series_uid = integer(dataset, "SeriesNumber"), raw(dataset, "SeriesInstanceUID")
        mark = Mark.parse(text(dataset, "DerivationDescription"))
        if not mark:  # or a rerun that meets its own output would number it anew
            self._numbers[study].add(number)
        sop_class, last = sop_identity(dataset)[0], max(map(int, dataset.keys()), default=0)
        if last > tag("Modality") or UID(sop_class).type == "SOP Class":
            check_class(dataset, sop_class)
        if last <= tag("SeriesNumber" if series_uid else "Rows"):
            raise damaged(path, "cut short in its header")  # so what it says of its series may be cut too
        if self._chosen is not None and self._chosen.isdisjoint((number, series_uid.decode("latin-1"))):
            raise NotEligible("not the chosen series")
        if mark:
            mark.check_is_input(self._include_own)
        unnamed = (path.parent, number, raw(dataset, "SeriesDescription"), raw(dataset, "ConvolutionKernel"))
        key = (study, series_uid or unnamed)
        if key not in self._series:
            manufacturer, model, body_part = (
                shown(raw(dataset, keyword))
                for keyword in ("Manufacturer", "ManufacturerModelName", "BodyPartExamined")
            )
            scanner = Acquisition(manufacturer, model, body_part=body_part)
            self._series[key] = _Series(study, number, bool(series_uid), mark, scanner)
            self._numbers[study].add(number)
        return self._series[key]

    def _blame_neighbours(self, suspects: list[Skip], absent: list[Skip]) -> list[Skip]:
        """Charge files too damaged to name their series to the one beside them. Returns those left over."""
        if not self._strays and not suspects and not absent:
            return []
        by_folder = defaultdict(list)
        for series in self._series.values():
            for folder in {source.path.parent for source in series.files}:
                by_folder[folder].append(series)
        left = []
        for stray in self._strays:
            beside = by_folder[stray.path.parent]
            blamed = beside if len(beside) == 1 else [series for series in beside if series.has_hole]
            for series in blamed:
                series.faults.append(stray)
            if not blamed:
                left.append(stray)
        for suspect, is_surely_a_file in [
            *((each, False) for each in suspects),
            *((each, True) for each in absent),
        ]:
            beside = by_folder[suspect.path.parent]
            for series in beside:
                is_alike = _ending(suspect.path) == _ending(next(iter(series.files)).path)
                if is_alike and ((is_surely_a_file and len(beside) == 1) or series.has_hole):
                    series.faults.append(suspect)
        return left

    def _scan(self, series: _Series, frames: list[Frame]) -> DicomScan:
        scan = DicomScan(frames, series.scanner)
        scan.series_number, scan.mark = series.number, series.mark
        scan.study_numbers = self._numbers[series.study]
        ending = (series.study, (series.number or 0) % SOURCE_NUMBERS)
        scan.repeat = self._repeats[ending]
        self._repeats[ending] += 1
        folder = posixpath.commonpath({posixpath.dirname(name) for name in scan.file_names})
        scan.name = Path(folder, "series" if series.number is None else f"series-{series.number}")
        return scan


def _ending(path: Path) -> str:
    """Files that are named after their UIDs end in numbers, which are no suffix."""
    return "" if path.suffix[1:].isdigit() else path.suffix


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
    first_with_uid: dict[Hashable, SourceFile] = {}
    for source, frames in series.files.items():
        sop_instance = frames[0].instance.sop_instance
        first = first_with_uid.setdefault(sop_instance or (frames[0].position, frames[0].number), source)
        if first is not source and _same_content(series.files[first], frames):
            skipped.append(Skip(source.path, "a second copy of a file that is used"))
        elif first is not source and sop_instance:
            raise ScanError(
                f"{first.path.name} and {source.path.name} have one SOP Instance UID but different contents; "
                "remove one, or export the series again"
            )
        else:
            yield from frames


def _same_content(ours: list[Frame], theirs: list[Frame]) -> bool:
    """The same slices, though an archive may have compressed one copy or touched its header."""
    first, second = ours[0].instance.source, theirs[0].instance.source
    if first.size == second.size and first.digest() == second.digest():
        return True
    return len(ours) == len(theirs) and all(
        (a.position, a.orientation, a.encoding) == (b.position, b.orientation, b.encoding)
        and np.array_equal(a.read(), b.read())
        for a, b in zip(ours, theirs, strict=True)
    )
