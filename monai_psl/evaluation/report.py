"""The HTML report: one file that holds its pictures, styles and script, and loads nothing."""

from typing import Any

import jinja2

from monai_psl import __version__
from monai_psl.evaluation import figures
from monai_psl.evaluation.assessment import Assessment
from monai_psl.evaluation.outputs import format_number
from monai_psl.evaluation.phantom import PhantomStudy
from monai_psl.evaluation.provenance import describe
from monai_psl.evaluation.tallies import Summary
from monai_psl.evaluation.viewer import WINDOWS_HU, viewer_data


def draw_section(
    assessment: Assessment, phantom: PhantomStudy | None, summary: Summary, slices_shown: int
) -> dict[str, Any]:
    """The charts and the viewer's slices for one scan."""
    charts: dict[str, str] = {}
    if summary["flat_regions"]:
        charts["noise"] = figures.noise_chart(assessment)
    if spectra := (phantom or assessment.noise).spectra:
        charts["phantom spectrum" if phantom else "spectrum"] = figures.spectrum_chart(spectra)
    if summary["evenness"]:
        charts["evenness"] = figures.evenness_chart(assessment.evenness.removed)
    if any(tally.transfers(assessment.noise.input_hu) for tally in assessment.edges.values()):
        charts["sharpness"] = figures.sharpness_chart(assessment)
    if summary["shift_hu"]:
        charts["shift"] = figures.shift_chart(summary["shift_hu"])
    return {
        "charts": charts,
        "viewer": viewer_data(assessment, summary, slices_shown),
        "patchy": any(verdict["code"] == "patchy" for verdict in summary["verdicts"]),
        "maps": figures.phantom_maps(assessment.scans["input"], phantom) if phantom else [],
        "transfers": figures.transfer_charts(phantom) if phantom else {},
    }


def render_report(scans: list[Summary], sections: dict[int, dict[str, Any]]) -> str:
    """The page. `sections` holds the pictures of those scans that have them, by scan number."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = lambda value, spec: format_number(value, spec).replace("-", "−")
    environment.globals.update(
        labels=figures.LABELS, colours=figures.COLOURS, windows=WINDOWS_HU, describe=describe
    )
    return environment.get_template("report.html").render(scans=scans, sections=sections, version=__version__)
