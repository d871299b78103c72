"""Make a lower-dose copy of real scans, so that users have test pairs of their own."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from monai_psl.console import Console, counted
from monai_psl.denoising.batch import Advance, each_scan
from monai_psl.denoising.cohort import report_found
from monai_psl.denoising.slabs import cut_slabs
from monai_psl.denoising.stream import SLAB_PIXELS
from monai_psl.errors import PslError, UsageError
from monai_psl.io import Derivation, Destination, Scan, find_scans, is_written, open_writer
from monai_psl.noise import lower_dose
from monai_psl.paths import user_path


def simulate(
    source: Path | str,
    output: Path | str,
    *,
    dose: float,
    seed: int = 0,
    format: Literal["nifti"] | None = None,
    series: int | str | None = None,
    scale: tuple[float, float] | None = None,
    keep_private: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> None:
    """Write each scan under `source` as it would be at `dose` times its exposure, marked as simulated.

    Raises:
        PslError: if a scan failed, after the others are written.
    """
    if not 0 < dose < 1:
        raise UsageError(f"The dose is {dose:g}. Give a fraction between 0 and 1, such as 0.25.")
    console = Console(quiet)
    found = find_scans(source, series=series, scale=scale)
    report_found(found, console, source, "hu")
    destination = Destination(output, format, overwrite, keep_private)
    derivation = Derivation("simulated", dose=dose, settings=f"seed {seed}")
    # With the output inside the input, a rerun finds its own copies, and must not lower their dose again.
    scans = [scan for scan in found.scans if not _is_earlier_output(scan, user_path(output))]

    def lower(scan: Scan, advance: Advance) -> None:
        if not is_written(scan, destination, derivation):
            with open_writer(scan, destination, derivation) as writer:
                for slab in stream_lower_dose(scan, dose, seed):
                    writer.write(slab)
                    advance(len(slab))

    errors = [
        f"{scan.label}: {error}" for scan, error in each_scan(scans, lower, "Simulating", console) if error
    ]
    failures = [*(f"{skip.path}: {skip.reason}" for skip in found.failed), *errors]
    console.say(f"{counted(len(scans) - len(errors), 'scan')} at {dose:g} of the dose in {output}.")
    if failures:
        raise PslError("\n  ".join(["Could not simulate:", *failures]))


def stream_lower_dose(scan: Scan, dose: float, seed: int) -> Iterator[np.ndarray]:
    """Slabs of the scan with added noise that has the level, spectrum and streaks of its own."""
    for slab in cut_slabs(scan, SLAB_PIXELS):
        hu = scan.read(slab.slices.start, slab.slices.stop)
        # Seeded by the pixels too, so that no two slabs or scans get the same noise.
        generator = torch.Generator().manual_seed(zlib.crc32(hu.tobytes() + str(seed).encode()))
        yield lower_dose(torch.from_numpy(hu), dose, slab.positions_mm(0), generator).numpy()


def _is_earlier_output(scan: Scan, output: Path) -> bool:
    output = output.resolve()
    inside = output != scan.searched.resolve() and output.is_relative_to(scan.searched.resolve())
    return scan.derived == "simulated" and inside and scan.files[0].resolve().is_relative_to(output)
