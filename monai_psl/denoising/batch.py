"""The one loop over a batch of scans."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from monai_psl.console import Console
from monai_psl.denoising.model import LoadedModel
from monai_psl.denoising.summary import ScanResult, SlabTally, Summary
from monai_psl.denoising.table import Table
from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io import Derivation, Destination, Scan, is_written, open_writer, output_paths

Advance = Callable[[int], object]


def each_scan[Result](
    scans: Sequence[Scan],
    work: Callable[[Scan, Advance], Result],
    action: str,
    console: Console | None = None,
) -> Iterator[tuple[Scan, Result | ScanError]]:
    """Each scan with what `work` made of it, or with why it failed. A scan is begun when it is asked for.

    Args:
        work: takes a scan, and a function to call with each number of slices that it has finished.
        action: names the progress bar.
    """
    done = 0
    with (console or Console(quiet=True)).bar(action, sum(scan.shape[0] for scan in scans)) as bar:
        for scan in scans:
            outcome: Result | ScanError
            try:
                outcome = work(scan, bar.update)
            except UsageError:  # which would hold for every scan
                raise
            except Exception as error:
                outcome = ScanError(_cause(error))  # a new one, whose traceback holds no pixels
            finally:
                scan.close()
            done += scan.shape[0]
            bar.update(done - bar.n)
            yield scan, outcome


def _cause(error: Exception) -> str:
    # PyTorch reports a failed allocation on the CPU as a plain RuntimeError.
    exhausted = isinstance(error, RuntimeError) and re.search("memory|bad_alloc", str(error))
    if exhausted or isinstance(error, MemoryError):
        return "out of memory; run it again with more, or with fewer jobs at once"
    is_foreseen = isinstance(error, PslError | OSError)
    return str(error) if is_foreseen else f"an unexpected {type(error).__name__}: {error}"


def denoise_scans(
    scans: Sequence[Scan],
    destination: Destination,
    model: LoadedModel,
    *,
    uncertainty: bool = False,
    console: Console | None = None,
) -> Summary:
    """Denoise each scan and commit it whole. A scan that fails gets a row that says why, and the rest go on.

    Args:
        uncertainty: also write each pixel's expected error.
        console: for progress, each scan's noise and warnings. Without one, nothing is printed.
    """
    return Summary(list(denoise_each(scans, destination, model, uncertainty=uncertainty, console=console)))


def denoise_each(
    scans: Sequence[Scan],
    destination: Destination,
    model: LoadedModel,
    *,
    uncertainty: bool = False,
    console: Console | None = None,
    table: Table | None = None,
) -> Iterator[ScanResult]:
    """As `denoise_scans`, but each scan is begun only when its row is asked for.

    Args:
        table: gives the figures of a scan that is already written. If it has none, they are measured again.
    """
    wanted = {"image": model.derivation}
    if uncertainty:
        wanted["uncertainty"] = replace(wanted["image"], kind="uncertainty")

    def denoise(scan: Scan, advance: Advance) -> ScanResult:
        row = _with_output(model.row(scan), scan, destination, wanted["image"])
        missing = {part: work for part, work in wanted.items() if not is_written(scan, destination, work)}
        if not missing and (known := row if table is None else table.recall(row)):
            return replace(known, status="already written")
        tally = SlabTally()
        with ExitStack() as stack:
            writers = {
                part: stack.enter_context(open_writer(scan, destination, work))
                for part, work in missing.items()
            }
            for slab in model.stream(scan, "uncertainty" in missing):
                for part, writer in writers.items():
                    writer.write(getattr(slab, part))
                tally.add(slab, None if "image" in writers else scan)
                advance(len(slab.image))
        # The writer knows best: it sees a change that is too small for the file's whole numbers.
        row = tally.complete(row, changed=writers["image"].changed if "image" in writers else None)
        if not missing:
            return replace(row, status="already written")
        return replace(row, arithmetic=wanted["image"].arithmetic)

    for scan, outcome in each_scan(scans, denoise, "Denoising", console):
        row = replace(model.row(scan), message=str(outcome)) if isinstance(outcome, ScanError) else outcome
        if console:
            _tell(row, console)
        yield row


def _with_output(row: ScanResult, scan: Scan, destination: Destination, derivation: Derivation) -> ScanResult:
    if not scan.files:
        return row
    files = output_paths(scan, destination, derivation)
    is_series = scan.format == "dicom" and len(files) > 1
    fingerprint = derivation.mark(scan, keep_private=destination.keep_private).fingerprint
    return replace(
        row, output=os.path.commonpath(files) if is_series else str(files[0]), fingerprint=fingerprint
    )


def _tell(row: ScanResult, console: Console) -> None:
    if row.status != "already written":
        console.say(str(row))
        for warning in row.warnings:
            console.warn(f"Warning: {row.label}: {warning}.")
