"""`monai-psl evaluate`: measure denoised scans against their inputs, and write the report."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from monai_psl import __version__
from monai_psl.console import Console
from monai_psl.denoising.batch import each_scan
from monai_psl.denoising.cohort import report_found
from monai_psl.errors import PslError, ScanError
from monai_psl.evaluation.assessment import Assessment, Settings
from monai_psl.evaluation.fidelity import SOFT_TISSUE_WINDOW_HU
from monai_psl.evaluation.outputs import free_folder, to_json, write_files
from monai_psl.evaluation.phantom import PhantomStudy, find_layout
from monai_psl.evaluation.provenance import provenance
from monai_psl.evaluation.regions import ROI_PX
from monai_psl.evaluation.report import draw_section, render_report
from monai_psl.evaluation.tallies import Summary
from monai_psl.evaluation.verdicts import judge
from monai_psl.io import Scan, find_scans
from monai_psl.io.pairing import Counterparts
from monai_psl.paths import user_path

REPORT_FILE, METRICS_FILE = "report.html", "metrics.json"
# A slice adds about a megabyte to the page. In a large batch, only the first scans and the first that have
# a problem get pictures.
MAX_PICTURED_SCANS = 24
MAX_SLICES_SHOWN = 4


def evaluate(
    source: str | PathLike,
    denoised: str | PathLike,
    output: str | PathLike | None = None,
    *,
    reference: str | PathLike | None = None,
    window_hu: Sequence[float] = SOFT_TISSUE_WINDOW_HU,
    flat: Sequence[Sequence[int]] = (),
    background: Sequence[Sequence[int]] = (),
    region_px: int = ROI_PX,
    series: int | str | None = None,
    scale: tuple[float, float] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> list[Summary]:
    """Measure what any denoiser did to the scans under `source`.

    Args:
        source: the noisy scans: a file or a folder.
        denoised: the same scans after denoising, at the same relative paths.
        output: a folder for `report.html` and `metrics.json`. Without one, nothing is written.
        reference: the same scans at full dose.
        window_hu: the lowest and highest value for PSNR and SSIM.
        flat: centres of regions for the noise, as (slice, row, column) from 1, in place of automatic ones.
        background: the same for the background of the contrast-to-noise ratio.
        region_px: the side of those regions.
        series: take only this DICOM series of `source`.
        scale: slope and intercept to HU, for files that lack them.

    Returns:
        A dictionary for each scan, as in `metrics.json`, with NaN for what could not be measured.

    Raises:
        PslError: if a scan failed, after the others are reported.

    Example:
        >>> (scan,) = monai_psl.evaluate("scan", "denoised", "report")
        >>> scan["noise_reduction"], [verdict["code"] for verdict in scan["verdicts"]]
    """
    console, settings = Console(quiet), Settings.of(window_hu, flat, background, region_px)
    folder = free_folder(output, (REPORT_FILE, METRICS_FILE), overwrite)
    found = find_scans(user_path(source), series=series, scale=scale)
    report_found(found, console, source, "hu")
    paths = {"denoised": denoised} | ({} if reference is None else {"reference": reference})
    others = [Counterparts.under(path, role, scale, console) for role, path in paths.items()]
    report = _Report(found.scans, others, settings, pictures=folder is not None)
    failures = [f"{skip.path}: {skip.reason}" for skip in found.failed]
    for scan, outcome in each_scan(found.scans, report.add, "Evaluating", console):
        if isinstance(outcome, ScanError):
            failures.append(f"{scan.label}: {outcome}")
        else:
            _tell(outcome, scan, console)
    if folder and report.scans:
        report.write(folder)
        console.say(f"The report is {folder / REPORT_FILE}")
    if failures:
        raise PslError("\n  ".join(["Could not evaluate:", *failures]))
    return report.scans


def _tell(summary: Summary, scan: Scan, console: Console) -> None:
    """The report names no path, so this is where the user learns which scan is which."""
    verdicts = summary["verdicts"]
    show = console.warn if verdicts[0]["level"] == "problem" else console.say
    lines = [f"{verdict['headline']}. {verdict['detail']}" for verdict in verdicts]
    show("\n  ".join([f"Scan {summary['number']} is {scan.label}", *lines]))


class _Report:
    def __init__(
        self, sources: list[Scan], others: list[Counterparts], settings: Settings, pictures: bool
    ) -> None:
        self.numbers = {scan: number for number, scan in enumerate(sources, 1)}
        self.others, self.settings = others, settings
        self.room = MAX_PICTURED_SCANS if pictures else 0
        self.slices_shown = max(1, min(MAX_SLICES_SHOWN, MAX_PICTURED_SCANS // len(sources)))
        self.scans: list[Summary] = []
        self.sections: dict[int, dict[str, Any]] = {}

    def add(self, source: Scan, on_slices: Callable[[int], object]) -> Summary:
        with ExitStack() as stack:
            scans = {other.role: stack.enter_context(closing(other.of(source))) for other in self.others}
            scans = {"input": source, **scans}
            assessment = Assessment(scans, self.settings, on_slices)
            layout = find_layout(source)
            phantom = PhantomStudy(scans, layout, assessment.noise) if layout else None
            summary: Summary = {
                "number": self.numbers[source],
                "provenance": provenance(source, scans["denoised"]),
                **assessment.summary(),
                "phantom": phantom.summary() if phantom else None,
            }
            verdicts = judge(summary)
            summary["verdicts"] = list(map(asdict, verdicts))
            if len(self.sections) < self.room * (2 if verdicts[0].level == "problem" else 1):
                self.sections[summary["number"]] = draw_section(
                    assessment, phantom, summary, self.slices_shown
                )
        self.scans.append(summary)
        return summary

    def write(self, folder: Path) -> None:
        metrics = to_json({"monai_psl_version": __version__, "scans": self.scans})
        write_files(
            folder, {METRICS_FILE: metrics, REPORT_FILE: render_report(self.scans, self.sections).encode()}
        )
