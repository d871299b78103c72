"""The one loop over a batch of scans."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

import numpy as np

from monai_psl.console import Console
from monai_psl.denoising.model import LoadedModel
from monai_psl.denoising.summary import ScanResult, Summary
from monai_psl.errors import ScanError
from monai_psl.io import Destination, Scan, is_written, open_writer

Result = TypeVar("Result")
Advance = Callable[[int], object]


def each_scan(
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
            except (ScanError, OSError, MemoryError, RuntimeError) as error:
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
    return str(error)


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
        console: for progress and warnings. Without one, nothing is printed.
    """
    return Summary(list(denoise_each(scans, destination, model, uncertainty=uncertainty, console=console)))


def denoise_each(
    scans: Sequence[Scan],
    destination: Destination,
    model: LoadedModel,
    *,
    uncertainty: bool = False,
    console: Console | None = None,
) -> Iterator[ScanResult]:
    """As `denoise_scans`, but each scan is begun only when its row is asked for."""
    made_by = {"model": model.spec.method, "weights": model.weights, "level": model.level_text}

    def denoise(scan: Scan, advance: Advance) -> ScanResult:
        return _denoise(
            scan, destination, model, uncertainty, ScanResult(scan.label, "failed", **made_by), advance
        )

    for scan, row in each_scan(scans, denoise, "Denoising", console):
        if isinstance(row, ScanError):
            row = ScanResult(scan.label, "failed", message=str(row), **made_by)
        for warning in row.warnings if console else ():
            console.warn(f"Warning: {scan.label}: {warning}.")
        yield row


def _denoise(
    scan: Scan,
    destination: Destination,
    model: LoadedModel,
    uncertainty: bool,
    row: ScanResult,
    advance: Callable[[int], object],
) -> ScanResult:
    wanted = {"image": model.derivation}
    if uncertainty:
        wanted["uncertainty"] = replace(model.derivation, kind="uncertainty")
    missing = {part: work for part, work in wanted.items() if not is_written(scan, destination, work)}
    if not missing:
        return replace(row, status="already written")
    before_hu, after_hu, warnings = [], [], {}
    with ExitStack() as stack:
        writers = {k: stack.enter_context(open_writer(scan, destination, v)) for k, v in missing.items()}
        for slab in model.stream(scan, uncertainty):
            for part, writer in writers.items():
                writer.write(getattr(slab, part))
            before_hu.extend(slab.noise_before_hu)
            after_hu.extend(slab.noise_after_hu)
            warnings.update(dict.fromkeys(slab.warnings))
            advance(len(slab.image))
    return replace(
        row,
        status="denoised",
        noise_before_hu=_median(before_hu),
        noise_after_hu=_median(after_hu),
        warnings=tuple(warnings),
    )


def _median(values_hu: list[float]) -> float | None:
    known = [value for value in values_hu if np.isfinite(value)]
    return round(float(np.median(known)), 2) if known else None
