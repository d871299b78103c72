"""`monai-psl evaluate`: measure denoised scans against their inputs, and write the report."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from monai_psl import __version__
from monai_psl.console import Console
from monai_psl.engines.scans import ScanDataset
from monai_psl.errors import PslError, ScanError
from monai_psl.evaluation.assessment import Assessment, Settings
from monai_psl.evaluation.outputs import check_free, to_json, write_files
from monai_psl.evaluation.pairing import find_counterpart
from monai_psl.evaluation.report import draw_section, render_report
from monai_psl.evaluation.tallies import Summary
from monai_psl.evaluation.verdicts import judge
from monai_psl.io import Scan, find_scans

REPORT_FILE, METRICS_FILE = "report.html", "metrics.json"
# A slice adds about a megabyte to the page. In a large batch, only the first scans and the first that have
# a problem get pictures.
MAX_PICTURED_SCANS = 24
MAX_SLICES_SHOWN = 4


def evaluate(
    source: Path | str,
    denoised: Path | str,
    output: Path | str,
    *,
    reference: Path | str | None = None,
    settings: Settings | None = None,
    series: int | None = None,
    scale: tuple[float, float] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> list[Summary]:
    """Write `report.html` and `metrics.json` in the folder `output`, and return the latter's `scans`.

    Raises:
        PslError: if a scan failed, after the others are reported.
    """
    console, output = Console(quiet), Path(output)
    check_free(output, (REPORT_FILE, METRICS_FILE), overwrite)
    dataset = ScanDataset(Path(source), series=series, scale=scale)
    dataset.report(console)
    paths = {"denoised": denoised, "reference": reference}
    others = {role: find_others(path, role, scale, console) for role, path in paths.items() if path}
    failures = [f"{skip.path}: {skip.reason}" for skip in dataset.found.failed]
    report = _Report(len(dataset), settings or Settings())
    with console.bar("Evaluating", sum(scan.shape[0] for scan in dataset.found.scans)) as bar:
        for number, scan in enumerate(dataset.found.scans, 1):
            try:
                counterparts = {role: find_counterpart(scan, found, role) for role, found in others.items()}
                summary = report.add(number, {"input": scan, **counterparts}, bar.update)
            except ScanError as error:
                failures.append(f"{scan.label}: {error}")
                continue
            finally:
                for opened in (scan, *(other for found in others.values() for other in found)):
                    opened.close()
            _tell(summary, scan, console)
    if report.scans:
        report.write(output)
        console.say(f"The report is {output / REPORT_FILE}")
    if failures:
        raise PslError("\n  ".join(["Could not evaluate:", *failures]))
    return report.scans


def find_others(
    path: Path | str, role: str, scale: tuple[float, float] | None, console: Console
) -> list[Scan]:
    """The denoised or reference scans under a path, our own output included."""
    found = find_scans(path, scale=scale, include_own_output=True)
    failed = [f"Failed: {skip.path}: {skip.reason}" for skip in found.failed]
    if not found.scans:
        raise PslError("\n".join([f"Found no {role} scan in {path}.", *failed, *found.skip_counts()]))
    for line in failed:
        console.warn(line)
    return found.scans


def _tell(summary: Summary, scan: Scan, console: Console) -> None:
    """The report names no path, so this is where the user learns which scan is which."""
    verdicts = summary["verdicts"]
    show = console.warn if verdicts[0]["level"] == "problem" else console.say
    lines = [f"{verdict['headline']}. {verdict['detail']}" for verdict in verdicts]
    show("\n  ".join([f"Scan {summary['number']} is {scan.label}", *lines]))


class _Report:
    def __init__(self, expected_scans: int, settings: Settings) -> None:
        self.settings = settings
        self.slices_shown = max(1, min(MAX_SLICES_SHOWN, MAX_PICTURED_SCANS // expected_scans))
        self.scans: list[Summary] = []
        self.sections: dict[int, dict[str, Any]] = {}

    def add(self, number: int, scans: dict[str, Scan], on_slices: Callable[[int], object]) -> Summary:
        assessment = Assessment(scans, self.settings, on_slices)
        summary = assessment.summary()
        verdicts = judge(summary)
        room = MAX_PICTURED_SCANS * (2 if verdicts[0].level == "problem" else 1)
        if len(self.sections) < room:
            self.sections[number] = draw_section(assessment, summary, self.slices_shown)
        self.scans.append({"number": number, **summary, "verdicts": list(map(asdict, verdicts))})
        return self.scans[-1]

    def write(self, folder: Path) -> None:
        metrics = to_json({"monai_psl_version": __version__, "scans": self.scans})
        write_files(
            folder, {METRICS_FILE: metrics, REPORT_FILE: render_report(self.scans, self.sections).encode()}
        )
