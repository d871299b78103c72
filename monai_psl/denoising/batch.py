"""The one loop over a batch of scans."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from monai_psl.console import Console
from monai_psl.denoising.model import LoadedModel
from monai_psl.denoising.summary import ScanResult, Summary
from monai_psl.errors import ScanError
from monai_psl.io import Destination, Scan, is_written, open_writer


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
    with (console or Console(quiet=True)).bar("Denoising", sum(scan.shape[0] for scan in scans)) as bar:
        done = 0
        for scan in scans:
            row = ScanResult(
                scan.label, "failed", model=model.spec.method, weights=model.weights, level=model.level_text
            )
            try:
                row = _denoise(scan, destination, model, uncertainty, row, bar.update)
            except (ScanError, OSError) as error:
                row = replace(row, message=str(error))
            finally:
                scan.close()
            done += scan.shape[0]
            bar.update(done - bar.n)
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
