"""The DICOM node's delay and memory on Linux, with storescu as the scanner and Orthanc as the PACS.

python benchmarks/node.py delay [--source FOLDER]     against `monai-psl denoise` on the same study
python benchmarks/node.py memory                      over 100 studies
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydicom
from dicom_peers import children, dcmtk, free_port, http_json, orthanc, serve, wait_for
from pydicom.uid import generate_uid
from timing import SPACING_MM, markdown, seconds, volume

from monai_psl.io import write_dicom_series

SETTLE_S = 1.0


@contextmanager
def node_and_pacs(work: Path) -> Iterator[tuple[Any, int]]:
    """The node's process, and the port of Orthanc's REST API."""
    port = free_port()
    options = ("--forward", f"ORTHANC@127.0.0.1:{port}", "--spool", work / "spool", "--settle", SETTLE_S)
    with orthanc(work / "orthanc", port) as rest, serve(work / "log", *options) as node:
        yield node, rest


def as_new_study(files: list[Path], folder: Path) -> list[Path]:
    """The node would deliver the same UIDs only once."""
    folder.mkdir(exist_ok=True)
    uids = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()}
    copies = [folder / f"{index}.dcm" for index in range(len(files))]
    for file, copy in zip(files, copies, strict=True):
        image = pydicom.dcmread(file)
        image.update(uids | {"SOPInstanceUID": generate_uid()})
        image.save_as(copy, enforce_file_format=True)
    return copies


def wait_for_deliveries(work: Path, count: int) -> None:
    """The log is watched, since polling Orthanc would slow it."""
    wait_for(lambda: (work / "log").read_text().count("is delivered") >= count, timeout_s=600)


def delay(files: list[Path], work: Path, repeats: int) -> None:
    command_s, node_s = [], []
    with node_and_pacs(work) as (node, rest):
        for run in range(repeats):
            study = as_new_study(files, work / "study")
            command = [
                sys.executable,
                "-m",
                "monai_psl",
                "denoise",
                work / "study",
                "-o",
                work / f"{run}",
                "-q",
            ]
            command_s.append(seconds(lambda: subprocess.run(command, check=True), 1, warm_up=False))  # noqa: B023
            dcmtk("storescu", node.port, *study)
            complete = time.perf_counter() + SETTLE_S
            wait_for_deliveries(work, run + 1)
            node_s.append(time.perf_counter() - complete)
        assert http_json(rest, "/statistics")["CountInstances"] == repeats * len(files)
    rows = [
        [name, f"{statistics.median(times):.2f}", ", ".join(f"{each:.2f}" for each in times)]
        for name, times in (("`monai-psl denoise`", command_s), ("From settled to in Orthanc", node_s))
    ]
    print(markdown([f"{len(files)} images", "Median, s", "Runs, s"], rows))
    print(f"Ratio: {statistics.median(node_s) / statistics.median(command_s):.2f}")


def resident_mb(pids: list[int], measure: str = "VmRSS") -> str:
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return f"{sum(map(int, re.findall(measure + ':[^0-9]*([0-9]+)', statuses))) / 1024:.0f}"


def memory(files: list[Path], work: Path, studies: int) -> None:
    rows = []
    with node_and_pacs(work) as (node, rest):
        for count in range(1, studies + 1):
            dcmtk("storescu", node.port, *as_new_study(files, work / "study"))
            if count % 10 == 0:
                wait_for_deliveries(work, count)
                held = [len(list(Path(f"/proc/{node.pid}/{kind}").iterdir())) for kind in ("fd", "task")]
                rows.append(
                    [
                        str(count),
                        resident_mb([node.pid]),
                        *(resident_mb(children(node), measure) for measure in ("VmRSS", "VmHWM")),
                        *map(str, held),
                    ]
                )
        assert http_json(rest, "/statistics")["CountStudies"] >= studies // 10 * 10
    print(
        markdown(
            [
                f"Studies of {len(files)} images",
                "Node, MB",
                "Denoiser, MB",
                "Its peak, MB",
                "Open files",
                "Threads",
            ],
            rows,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("delay", "memory"))
    parser.add_argument("--source", type=Path, help="a folder of one DICOM series (default: a simulated one)")
    parser.add_argument("--slices", type=int, help="of the simulated series (default 128, or 8 for memory)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--studies", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        if args.source:
            files = sorted(args.source.iterdir())
        else:
            hu = volume(args.slices or (128 if args.what == "delay" else 8))
            files = write_dicom_series(hu, work / "source", pixel_mm=SPACING_MM[1], step_mm=SPACING_MM[0])
        if args.what == "delay":
            delay(files, work, args.repeats)
        else:
            memory(files, work, args.studies)


if __name__ == "__main__":
    main()
