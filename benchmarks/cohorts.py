"""Time `monai-psl denoise` on cohorts ten times apart in size, and rewrite the table of docs/cohorts.md.

    python benchmarks/cohorts.py

The scans are small, so that what is measured is the cost of each file. It needs Linux.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from results_page import RESULTS_PAGE, replace_table
from timing import markdown, simulated

from monai_psl.io import write_dicom_series, write_nifti

SIDE_PX, SLICES_IN_A_SERIES = 64, 100
# The process reports its own peak, since the one that `wait4` gives starts from its parent's.
PROGRAM = """
import time
from monai_psl.cli import main
main(["denoise", "in", "-o", "out", "--table", "table.csv", "--device", "cpu"])
print(time.process_time(), open("/proc/self/status").read())
"""


def crops(count: int, seed: int) -> np.ndarray:
    """Slices of soft tissue that differ from scan to scan."""
    hu, random = simulated(256), np.random.default_rng(seed)
    corners = random.integers(72, 120, (count, 2))
    return np.stack([hu[i % len(hu), y : y + SIDE_PX, x : x + SIDE_PX] for i, (y, x) in enumerate(corners)])


def write_scans(folder: Path, count: int) -> None:
    for index in range(count):
        write_nifti(crops(2, index), folder / f"{index:05}.nii.gz", pixel_mm=0.75, step_mm=2.0)


def write_dicom_files(folder: Path, count: int) -> None:
    for index in range(count // SLICES_IN_A_SERIES):
        hu = crops(SLICES_IN_A_SERIES, index)
        write_dicom_series(hu, folder / f"{index:05}", pixel_mm=0.75, step_mm=2.0)


def measure(work: Path) -> tuple[float, float, float, float]:
    """Seconds to the first line of progress and to the end, CPU seconds, and the peak memory in MB."""
    start, pipes = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=work, text=True, **pipes) as process:
        process.stderr.readline()
        first_s = time.perf_counter() - start
        messages, usage = process.stderr.read(), process.stdout.read()
    if process.returncode:
        raise SystemExit(messages[-2000:])
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", usage)[1])
    return first_s, time.perf_counter() - start, float(usage.split()[0]), peak_kb / 1024


if __name__ == "__main__":
    rows = []
    for kind, write, counts in (
        ("NIfTI scans", write_scans, (500, 5_000)),
        ("DICOM files", write_dicom_files, (2_000, 20_000)),
    ):
        for count in counts:
            with tempfile.TemporaryDirectory() as scratch:
                write(Path(scratch, "in"), count)
                first_s, wall_s, cpu_s, peak_mb = measure(Path(scratch))
                rerun_s = measure(Path(scratch))[1]
            times = (f"{each:.1f}" for each in (first_s, wall_s, cpu_s, rerun_s))
            rows.append([f"{count:,} {kind}", *times, f"{peak_mb:.0f}"])
            print(*rows[-1], sep="\t", flush=True)
    header = "Cohort", "First line, s", "All, s", "CPU time, s", "Rerun, s", "Peak memory, MB"
    replace_table(RESULTS_PAGE.with_name("cohorts.md"), "cohorts", markdown(header, rows))
