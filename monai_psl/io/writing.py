"""Write a scan's result: where it goes, what it may replace, and the slabs on their way there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from monai_psl.errors import ScanError, UsageError
from monai_psl.io.derivation import Derivation, Mark
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.dicom.sink import DicomSink
from monai_psl.io.itk_formats import ItkScan, ItkSink
from monai_psl.io.nifti import NiftiSink
from monai_psl.io.pictures import PictureScan, PictureSink
from monai_psl.io.scan import ArrayScan, Scan, reading
from monai_psl.io.sink import Sink
from monai_psl.io.staging import staged
from monai_psl.io.suffixes import format_by_name, split_suffix


@dataclass(frozen=True)
class Destination:
    """Where outputs go. `out` is a folder, or the output file's name if there is only one scan."""

    out: Path | str
    format: Literal["nifti"] | None = None
    overwrite: bool = False
    keep_private: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, "nifti"):
            raise UsageError(f"unknown format {self.format!r}: give 'nifti', or none to keep the input's")


class ScanWriter:
    """Takes consecutive slabs of float32 HU. Where `scan.read` gave NaN, the source's values return."""

    def __init__(self, scan: Scan, put: Callable[[int, np.ndarray], None], uncertainty: bool) -> None:
        self._scan, self._put, self._uncertainty = scan, put, uncertainty
        self.written = 0

    def write(self, slab: np.ndarray) -> None:
        scan, slab = self._scan, np.asarray(slab, np.float32)
        start, stop = self.written, self.written + len(slab)
        if slab.shape[1:] != scan.shape[1:] or stop > scan.shape[0]:
            raise ValueError(f"a slab of {slab.shape} at slice {start} does not fit a scan of {scan.shape}")
        for index, hu, source in zip(range(start, stop), slab, scan.stored(start, stop), strict=True):
            encoding = scan.encoding(index)
            if self._uncertainty:
                self._put(
                    index, np.where(np.isnan(encoding.decode(source)) | np.isnan(hu), np.float32(0), hu)
                )
            else:
                self._put(index, encoding.encode(hu, source))
        self.written = stop

    def check_complete(self) -> None:
        if self.written != self._scan.shape[0]:
            raise ValueError(f"only {self.written} of {self._scan.shape[0]} slices were written")


@contextmanager
def open_writer(scan: Scan, destination: Destination | None, derivation: Derivation) -> Iterator[ScanWriter]:
    """Write one scan. Its files appear, all together, only on a clean exit.

    An `ArrayScan` needs no destination. Raises `ScanError` before any work if the output may not
    or cannot be written.
    """
    uncertainty = derivation.kind == "uncertainty"
    if isinstance(scan, ArrayScan):
        result = np.empty(scan.shape, np.float32 if uncertainty else scan.dtype)
        writer = ScanWriter(scan, result.__setitem__, uncertainty)
        yield writer
        writer.check_complete()
        setattr(scan, "uncertainty" if uncertainty else "result", result)
        return
    if destination is None:
        raise UsageError("a scan from files needs a destination")
    try:
        sink = _sink(scan, destination, derivation)
        mark = derivation.mark(scan, keep_private=destination.keep_private)
        _check_may_write(scan, sink, mark, destination.overwrite)
        if isinstance(scan, DicomScan):
            scan.keep_recent()
        with staged([*sink.targets, *sink.sidecars]) as drafts, sink.open(drafts, derivation.describe(mark)):
            writer = ScanWriter(scan, sink.put, uncertainty)
            yield writer
            writer.check_complete()
    except OSError as error:
        raise ScanError(f"cannot write to {destination.out}: {error.strerror or error}") from error
    finally:
        scan.close()


def is_written(scan: Scan, destination: Destination | None, derivation: Derivation) -> bool:
    """Whether this very work on these very files is already there in full, and is not to be redone."""
    if isinstance(scan, ArrayScan) or destination is None or destination.overwrite:
        return False
    with suppress(ScanError, OSError):  # `open_writer` will say what is wrong
        sink = _sink(scan, destination, derivation)
        mark = derivation.mark(scan, keep_private=destination.keep_private)
        marked = all(_mark_of(sink, target) == mark for target in sink.targets)
        return marked and all(sidecar.exists() for sidecar in sink.sidecars)
    return False


def output_paths(scan: Scan, destination: Destination, derivation: Derivation) -> list[Path]:
    """The files that `open_writer` makes."""
    sink = _sink(scan, destination, derivation)
    return [*sink.targets, *sink.sidecars]


def _sink(scan: Scan, destination: Destination, derivation: Derivation) -> Sink:
    out, uncertainty = Path(destination.out), derivation.kind == "uncertainty"
    named = None if out.is_dir() else format_by_name(out)
    wanted = destination.format or named or scan.format
    if named and not scan.alone:
        raise UsageError(f"{out} names one file, but there are several scans; give a folder")
    if wanted not in ("nifti", scan.format) or named not in (None, wanted):
        raise UsageError(f"{out} cannot be written from {scan.format} input; give a folder or a NIfTI name")

    if isinstance(scan, DicomScan) and wanted == "dicom":
        if named and len(scan.files) > 1:
            raise UsageError(f"{out} names one file, but the series has {len(scan.files)}; give a folder")
        targets = [out] if named else [out / file.relative_to(scan.root) for file in scan.files]
        if not uncertainty:
            return DicomSink(scan, targets, derivation.kind, keep_private=destination.keep_private)
        if not scan.is_regular():
            targets = [target.parent / "uncertainty" / target.name for target in targets]
            return DicomSink(scan, targets, derivation.kind, keep_private=destination.keep_private)

    target = out if named else out / scan.name
    stem, suffix = split_suffix(target.name)
    if uncertainty or (wanted != scan.format and not named):
        # Other formats' suffixes stay in the name, so that ct.nrrd and ct.mha do not meet in one output.
        stem, suffix = (stem, suffix) if format_by_name(target) == "nifti" else (target.name, ".nii.gz")
        target = target.with_name(f"{stem}{'_uncertainty' * uncertainty}{suffix}")
    if uncertainty or wanted == "nifti":
        with reading(scan.files[0]):  # nibabel refuses impossible geometry
            return NiftiSink(scan, target, uncertainty=uncertainty)
    if isinstance(scan, ItkScan):
        return ItkSink(scan, target)
    assert isinstance(scan, PictureScan)
    return PictureSink(scan, target)


def _mark_of(sink: Sink, path: Path) -> Mark | None:
    with suppress(ScanError), reading(path):
        return sink.mark_of(path)
    return None


def _check_may_write(scan: Scan, sink: Sink, mark: Mark, overwrite: bool) -> None:
    existing = [path for path in (*sink.targets, *sink.sidecars) if path.exists()]
    if not existing:
        return
    sources = {(state.st_dev, state.st_ino) for state in (file.stat() for file in scan.files)}
    searched = scan.searched.resolve()
    for path in existing:
        found, state = _mark_of(sink, sink.targets[0] if path in sink.sidecars else path), path.stat()
        among_inputs = (path.parent.resolve() / path.name).is_relative_to(searched)
        if (state.st_dev, state.st_ino) in sources or (among_inputs and not (found and found.is_result)):
            raise ScanError(f"{path} is an input, which is never overwritten; choose another output")
        if path.is_dir():
            raise ScanError(f"{path} is a folder; choose another output")
        if found != mark and not overwrite:  # the same mark is what a killed run left
            raise ScanError(f"{path} exists; choose another output, or replace it with --overwrite")
