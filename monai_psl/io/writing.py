"""Write a scan's result: where it goes, what it may replace, and the slabs on their way there."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from monai_psl.errors import ScanError, UsageError
from monai_psl.io.derivation import Derivation, Mark, Record
from monai_psl.io.naming import UNCERTAINTY_FOLDER, companions
from monai_psl.io.problems import reading
from monai_psl.io.scan import ArrayScan, Scan
from monai_psl.io.sink import Sink
from monai_psl.io.staging import staged
from monai_psl.io.suffixes import format_by_name
from monai_psl.io.volume import VolumeScan
from monai_psl.io.voxels import VoxelSink
from monai_psl.io.walking import real_place
from monai_psl.paths import user_path


@dataclass(frozen=True)
class Destination:
    """Where outputs go. `out` is a folder, or the output file's name if there is only one scan.

    Attributes:
        durable: A scan counts as written only once it would survive a power cut.
    """

    out: Path | str
    format: Literal["nifti"] | None = None
    overwrite: bool = False
    keep_private: bool = False
    durable: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, "nifti"):
            raise UsageError(f"unknown format {self.format!r}: give 'nifti', or none to keep the input's")


class ScanWriter:
    """Takes consecutive slabs of float32 HU. Where `scan.read` gave NaN, the source's values return.

    Attributes:
        changed: Whether any stored value so far differs from the source's.
    """

    def __init__(self, scan: Scan, put: Callable[[int, np.ndarray], None], uncertainty: bool) -> None:
        self._scan, self._put, self._uncertainty = scan, put, uncertainty
        self.written, self.changed = 0, False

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
                stored = encoding.encode(hu, source)
                self.changed = self.changed or not np.array_equal(stored, source, equal_nan=True)
                self._put(index, stored)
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
        record = Record.of(derivation, scan, keep_private=destination.keep_private)

        def outdated() -> list[Path]:
            return _outdated(scan, sink, record.mark, destination.overwrite)

        outdated()  # now, to fail before the work, and again at the end, when another run may have written
        staging = staged([*sink.targets, *sink.sidecars], durable=destination.durable, outdated=outdated)
        with staging as drafts, sink.open(drafts, record):
            writer = ScanWriter(scan, sink.put, uncertainty)
            yield writer
            writer.check_complete()
    except OSError as error:
        raise ScanError(f"cannot write to {destination.out}: {error.strerror or error}") from error
    finally:
        scan.close()


def is_written(scan: Scan, destination: Destination | None, derivation: Derivation) -> bool:
    """Whether this very work on this very content is already there in full, and is not to be redone."""
    if isinstance(scan, ArrayScan) or destination is None or destination.overwrite:
        return False
    with suppress(ScanError, OSError):  # `open_writer` will say what is wrong
        sink = _sink(scan, destination, derivation)
        if all(path.exists() for path in (*sink.targets, *sink.sidecars)):
            mark = derivation.mark(scan, keep_private=destination.keep_private)
            found = [_inspect(sink, target) for target in sink.targets]
            records = {each and each.details for each, _ in found}  # two, if a kill came between two machines
            return set(found) == {(mark, True)} and len(records) == 1
    return False


def output_paths(scan: Scan, destination: Destination, derivation: Derivation) -> list[Path]:
    """The files that `open_writer` makes."""
    sink = _sink(scan, destination, derivation)
    return [*sink.targets, *sink.sidecars]


def _sink(scan: Scan, destination: Destination, derivation: Derivation) -> Sink:
    out = user_path(destination.out)
    uncertainty = derivation.kind == "uncertainty"
    named = None if out.is_dir() else format_by_name(out)
    wanted = destination.format or named or scan.format
    if named and not scan.alone:
        raise UsageError(f"{out} names one file, but there are several scans; give a folder")
    if wanted not in ("nifti", scan.format) or named not in (None, wanted):
        raise UsageError(f"{out} cannot be written from {scan.format} input; give a folder or a NIfTI name")
    if wanted == "dicom" and (sink := _dicom_sink(scan, out, bool(named), uncertainty, destination)):
        return sink

    target = out if named else out / scan.name
    others = companions(scan, target)
    if not named:
        others |= {role: out / name for role, name in scan.renamed.items()}
    if uncertainty or wanted != scan.format:
        from monai_psl.io.nifti import NiftiSink

        with reading(scan.source):  # nibabel refuses impossible geometry
            return NiftiSink(scan, others["uncertainty" if uncertainty else "nifti"], uncertainty=uncertainty)
    assert isinstance(scan, VolumeScan)
    return scan.sink(target, others.get("data"))


def _dicom_sink(
    scan: Any, out: Path, named: bool, uncertainty: bool, destination: Destination
) -> Sink | None:
    """None for uncertainty that NIfTI can hold."""
    from monai_psl.io.dicom.sink import DicomSink

    if named and len(scan.sources) > 1:
        raise UsageError(f"{out} names one file, but the series has {len(scan.sources)}; give a folder")
    if uncertainty and scan.is_regular():
        return None
    targets = [out] if named else [out / name for name in scan.file_names]
    if uncertainty:
        home = out.parent if named else out / scan.name.parent
        folder = home / scan.renamed.get("folder", Path(UNCERTAINTY_FOLDER)).name
        targets = [folder / target.relative_to(home) for target in targets]
    return DicomSink(scan, targets, keep_private=destination.keep_private)


def _inspect(sink: Sink, path: Path) -> tuple[Mark | None, bool]:
    with suppress(ScanError), reading(path):
        return sink.inspect(path)
    return None, False


def _outdated(scan: Scan, sink: Sink, mark: Mark, overwrite: bool) -> list[Path]:
    """The existing files that hold something else. Raises unless they may be replaced."""
    existing = [path for path in (*sink.targets, *sink.sidecars) if os.path.lexists(path)]
    sources = set(map(_file_identity, scan.files)) - {None} if existing else set()
    outdated: dict[Path, Mark | None] = {}
    for path in existing:
        header = sink.targets[0] if path in sink.sidecars else path
        # A second look, as another run may replace the file during the first.
        found = _inspect(sink, header)[0] or _inspect(sink, header)[0]
        place = Path(real_place(path))
        among_inputs = not scan.inputs.isdisjoint(map(str, (place, *place.parents)))
        if _file_identity(path) in sources or (among_inputs and not (found and found.is_result)):
            raise ScanError(f"{path} is an input, which is never overwritten; choose another output")
        if path.is_dir():
            raise ScanError(f"{path} is a folder; choose another output")
        if found != mark:  # the same mark is from a killed run, or from one that does the same work
            if not overwrite:
                whose = ", made from another source or with other settings" if found else ""
                raise ScanError(
                    f"{path} exists{whose}; choose another output, or replace it with --overwrite"
                )
            outdated[path] = found
    is_series = not isinstance(sink, VoxelSink) and scan.format == "dicom"
    replaced = {found for found in outdated.values() if found}
    rest = _rest_of_series(scan, sink, replaced) if replaced and is_series else ()
    return [*(path for path in rest if _file_identity(path) not in sources), *outdated]


def _rest_of_series(scan: Scan, sink: Sink, replaced: set[Mark]) -> Iterator[Path]:
    """The other slices of the outputs that are replaced, which would else stay among the new ones."""
    targets = set(sink.targets)
    pairs = zip(sink.targets, scan.file_names, strict=True)
    for folder, home in {(target.parent, posixpath.dirname(name)) for target, name in pairs}:
        for name in os.listdir(folder) if folder.is_dir() else ():  # noqa: PTH208
            if posixpath.join(home, name) in scan.found_names:  # its own scan replaces it
                continue
            path = folder / name
            if path not in targets and path.is_file() and _inspect(sink, path)[0] in replaced:
                yield path


def _file_identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        state = path.stat()
        return state.st_dev, state.st_ino
    return None
