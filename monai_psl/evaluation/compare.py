"""`monai-psl compare`: our models and the baselines on one scan, in a table, a figure and MLflow."""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_psl.catalog import BUNDLES, model_folder
from monai_psl.console import Console
from monai_psl.denoising import load
from monai_psl.engines.mlflow_client import start_run
from monai_psl.errors import UsageError
from monai_psl.evaluation.assessment import Assessment, Settings
from monai_psl.evaluation.baselines import BASELINES
from monai_psl.evaluation.evaluate import find_others
from monai_psl.evaluation.figures import comparison_png
from monai_psl.evaluation.methods import Method, filter_method, model_method, noise2void_method
from monai_psl.evaluation.outputs import check_free, format_number, markdown_table, to_json, write_files
from monai_psl.evaluation.pairing import find_counterpart
from monai_psl.evaluation.report import upright
from monai_psl.evaluation.tallies import Summary
from monai_psl.evaluation.verdicts import judge
from monai_psl.io import ArrayScan, Scan, find_scan

NOISE2VOID = "n2v"
METHODS = (*BUNDLES, *BASELINES, NOISE2VOID)
EXPERIMENT = "monai-psl compare"
FILES = ("comparison.md", "comparison.json", "comparison.png")
# The table's columns and their formats. Each is an MLflow metric too.
COLUMNS = {
    "noise_hu": ("Noise (HU)", ".1f"),
    "epr": ("Sharpness", ".0%"),
    "shift_hu": ("Shift (HU)", "+z.1f"),
    "nps_mean_frequency_per_mm": ("Grain (/mm)", ".2f"),
    "rmse_hu": ("RMSE (HU)", ".1f"),
    "psnr_db": ("PSNR (dB)", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "ms_per_slice": ("ms a slice", ".0f"),
    "setup_s": ("Set-up (s)", ".1f"),
}


def compare(
    source: Path | str,
    output: Path | str,
    *,
    reference: Path | str | None = None,
    methods: Sequence[str] = METHODS,
    slices: int = 16,
    minutes: float = 1.0,
    settings: Settings | None = None,
    series: int | None = None,
    scale: tuple[float, float] | None = None,
    device: str = "auto",
    mlflow: bool = True,
    overwrite: bool = False,
    quiet: bool = False,
) -> list[Summary]:
    """Compare `methods` on the middle `slices` of the one scan at `source`. Returns a row for each.

    Args:
        methods: names from `METHODS`, or folders of trained models.
        minutes: how long Noise2Void trains on the scan.
    """
    console, output, settings = Console(quiet), Path(output), settings or Settings()
    _check_call(methods, slices, minutes)
    check_free(output, FILES, overwrite)
    scan = find_scan(source, series=series, scale=scale)
    whole = {"input": scan}
    if reference:
        whole["reference"] = find_counterpart(
            scan, find_others(reference, "reference", scale, console), "reference"
        )
    parts = {role: _middle_part(one, scan, slices) for role, one in whole.items()}
    count = parts["input"].shape[0]

    rows = [{"method": "Input", **_measures(parts, parts["input"].array, settings), "problems": []}]
    pictures = {"Input": parts["input"].array[count // 2]}
    with console.bar("Comparing", len(methods)) as bar:
        for choice in methods:
            console.say(
                f"Running {choice}" + (f", which trains for {minutes:g} min" * (choice == NOISE2VOID))
            )
            started_s = time.perf_counter()
            method = _prepare(choice, methods, scan, parts, settings, minutes, device)
            # The first call pays for compiling and caches, which a whole scan would pay only once.
            method.denoise(_middle_part(parts["input"], parts["input"], 1))
            ready_s = time.perf_counter()
            denoised = method.denoise(parts["input"])
            times = {
                "ms_per_slice": 1000 * (time.perf_counter() - ready_s) / count,
                "setup_s": ready_s - started_s,
            }
            measures = _measures(parts, denoised, settings)
            rows.append({"method": method.name, "settings": method.settings, **measures, **times})
            pictures[f"{method.name}\n{times['ms_per_slice']:.0f} ms a slice"] = denoised[count // 2].copy()
            bar.update()
    if reference:
        pictures["Reference"] = parts["reference"].array[count // 2]

    table = format_table(rows)
    pictures = {title: upright(image, scan) for title, image in pictures.items()}
    noise_hu = float(np.nanmax([rows[0]["noise_hu"], 1.0]))
    figure = comparison_png(pictures, pictures["Input"], settings.window_hu, noise_hu)
    contents = (f"{table}\n".encode(), to_json({"slices": count, "methods": rows}), figure)
    write_files(output, dict(zip(FILES, contents, strict=True)))
    console.say(f"The table and the figure are in {output}.")
    if mlflow:
        _log_runs(rows, {"shape": list(parts["input"].shape), "reference": bool(reference)})
        console.say(f"The runs are in MLflow's experiment '{EXPERIMENT}'; see them with `mlflow ui`.")
    return rows


def format_table(rows: list[Summary]) -> str:
    shown = {key: column for key, column in COLUMNS.items() if key in rows[-1]}
    return markdown_table(
        [
            {
                "Method": row["method"],
                **{title: format_number(row.get(key), spec) for key, (title, spec) in shown.items()},
                "Problems": "; ".join(row["problems"]),
            }
            for row in rows
        ]
    )


def _check_call(methods: Sequence[str], slices: int, minutes: float) -> None:
    if slices < 1 or not 0 < minutes < math.inf:
        raise UsageError("--slices and --minutes must be above zero.")
    if not methods or len(set(methods)) < len(methods):
        raise UsageError("Name at least one method, and each only once.")
    for choice in methods:
        if choice not in METHODS:
            try:
                model_folder(choice)
            except UsageError as error:
                raise UsageError(
                    f"'{choice}' is no method. Give {', '.join(METHODS)}, or a model's folder."
                ) from error


def _middle_part(scan: Scan, layout: Scan, slices: int) -> ArrayScan:
    """The middle of `layout`'s longest stack, read from `scan` into memory."""
    stack = max(layout.stacks, key=len)
    start = stack.start + max(len(stack) - slices, 0) // 2
    stop = min(start + slices, stack.stop)
    return ArrayScan(
        scan.read(start, stop), pixel_mm=scan.pixel_mm, positions_mm=layout.positions_mm[start:stop]
    )


def _prepare(
    choice: str,
    choices: Sequence[str],
    scan: Scan,
    parts: dict[str, ArrayScan],
    settings: Settings,
    minutes: float,
    device: str,
) -> Method:
    if choice in BASELINES:
        reference = parts["reference"].array if "reference" in parts else None
        return filter_method(BASELINES[choice], parts["input"].array, reference, settings.window_hu)
    if choice == NOISE2VOID:
        return noise2void_method([scan], minutes=minutes, device=device)
    model = load(choice, device=device)
    # A folder's name can identify a patient, so trained models are told apart by their order.
    folders = [other for other in choices if other not in METHODS]
    name = choice if choice in BUNDLES else f"Your model {folders.index(choice) + 1} ({model.spec.method})"
    return model_method(name, model)


def _measures(parts: dict[str, ArrayScan], denoised: np.ndarray, settings: Settings) -> Summary:
    result = ArrayScan(denoised, pixel_mm=parts["input"].pixel_mm)
    others = {role: part for role, part in parts.items() if role != "input"}
    summary = Assessment({"input": parts["input"], "denoised": result, **others}, settings).summary()
    edges = summary["edges"]["high_contrast"]
    return {
        **{key: summary[key]["denoised"] for key in ("noise_hu", "nps_mean_frequency_per_mm", "msr", "cnr")},
        "epr": edges["epr"] if edges else math.nan,
        "shift_hu": summary["shift_hu"].get("soft tissue", math.nan),
        **{key: summary[key] for key in ("rmse_hu", "isnr_db", "psnr_db", "ssim") if key in summary},
        "problems": [verdict.headline for verdict in judge(summary) if verdict.level == "problem"],
    }


def _log_runs(rows: list[Summary], shared: dict[str, Any]) -> None:
    """One run for each row, with numbers only: no picture of the patient leaves the output folder."""
    from mlflow.entities import Metric

    tags = {"comparison": time.strftime("%Y-%m-%d %H:%M:%S")}
    for row in rows:
        params = {"method": row["method"], **row.get("settings", {}), **shared}
        client, run = start_run(EXPERIMENT, row["method"], params, tags)
        metrics = [Metric(key, value, run.info.start_time, 0) for key, value in _numbers(row)]
        client.log_batch(run.info.run_id, metrics)
        client.set_terminated(run.info.run_id)


def _numbers(row: Summary) -> Iterator[tuple[str, float]]:
    return ((key, value) for key, value in row.items() if isinstance(value, float) and math.isfinite(value))
