"""`monai-psl compare`: our models and the baselines on one scan, in a table, a figure and MLflow."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from typing import Any

import numpy as np

from monai_psl.catalog import BUNDLES, DEFAULT_MODEL, model_folder
from monai_psl.console import Console
from monai_psl.denoising import Level, NoNoiseFound, load
from monai_psl.errors import PslError, UsageError
from monai_psl.evaluation.assessment import Assessment, Settings
from monai_psl.evaluation.baselines import BASELINES
from monai_psl.evaluation.fidelity import SOFT_TISSUE_WINDOW_HU
from monai_psl.evaluation.figures import comparison_png
from monai_psl.evaluation.methods import Method, filter_method, model_method, noise2void_method
from monai_psl.evaluation.outputs import format_number, free_folder, markdown_table, to_json, write_files
from monai_psl.evaluation.tallies import Summary
from monai_psl.evaluation.verdicts import judge
from monai_psl.evaluation.viewer import upright
from monai_psl.handlers.mlflow_store import start_run
from monai_psl.io import ArrayScan, Scan, find_scan
from monai_psl.io.pairing import Counterparts

Levels = float | Sequence[float] | None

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
    source: str | PathLike,
    output: str | PathLike | None = None,
    *,
    reference: str | PathLike | None = None,
    methods: str | PathLike | Sequence[str | PathLike] | None = None,
    dose_gain: Levels = None,
    noise_hu: Levels = None,
    strength: Levels = None,
    slices: int = 16,
    minutes: float = 1.0,
    window_hu: Sequence[float] = SOFT_TISSUE_WINDOW_HU,
    series: int | str | None = None,
    scale: tuple[float, float] | None = None,
    device: str = "auto",
    mlflow: bool = True,
    overwrite: bool = False,
    quiet: bool = False,
) -> list[Summary]:
    """Set methods, or levels of one model, side by side on the middle of one scan.

    Args:
        source: a file or folder that holds one scan.
        output: a folder for the table and the figure. Without one, no file is written.
        reference: the same scan at full dose.
        methods: "cpsl", "psl", "hybrid", "tv", "nlm", "guided", "n2v", or folders of trained models. The
            default is all that are installed or, if levels are given, "cpsl" alone.
        dose_gain, noise_hu, strength: one value or several. Each model runs at every level given.
        slices: how many to compare on.
        minutes: how long Noise2Void trains on the scan.
        window_hu: the lowest and highest value for PSNR, SSIM and the figure.
        mlflow: also log each row as a run.

    Returns:
        A dictionary for the input and one for each run, as in `comparison.json`.

    Example:
        >>> rows = monai_psl.compare("scan", "levels", dose_gain=[2, 4, 9])
        >>> {row["method"]: row["noise_hu"] for row in rows}
    """
    console, settings = Console(quiet), Settings.of(window_hu)
    if slices < 1 or not 0 < minutes < math.inf:
        raise UsageError("--slices and --minutes must be above zero.")
    levels = _levels(dose_gain=dose_gain, noise_hu=noise_hu, strength=strength)
    choices = _choices(methods, levels, console)
    folder = free_folder(output, FILES, overwrite)
    scan = find_scan(source, series=series, scale=scale)
    whole = {"input": scan}
    if reference is not None:
        whole["reference"] = Counterparts.under(reference, "reference", scale, console).of(scan)
    parts = {role: _middle_part(one, scan, slices) for role, one in whole.items()}
    count = parts["input"].shape[0]

    runs = list(_runs(choices, levels, scan, parts, settings, minutes, device))
    rows = [{"method": "Input", **_measures(parts, parts["input"].array, settings), "problems": []}]
    pictures = {"Input": parts["input"].array[count // 2]}
    with console.bar("Comparing", len(runs)) as bar:
        for title, prepare in runs:
            console.say(f"Running {title}")
            row, denoised = _run(prepare, parts, settings)
            rows.append(row)
            pictures[f"{row['method']}\n{row['ms_per_slice']:.0f} ms a slice"] = denoised[count // 2].copy()
            bar.update()
    if "reference" in parts:
        pictures["Reference"] = parts["reference"].array[count // 2]

    if folder:
        pictures = {title: upright(image, scan) for title, image in pictures.items()}
        scale_hu = float(np.nanmax([rows[0]["noise_hu"], 1.0]))
        figure = comparison_png(pictures, pictures["Input"], settings.window_hu, scale_hu)
        contents = (f"{format_table(rows)}\n".encode(), to_json({"slices": count, "methods": rows}), figure)
        write_files(folder, dict(zip(FILES, contents, strict=True)))
        console.say(f"The table and the figure are in {folder}.")
    if mlflow:
        _log_runs(rows, {"shape": list(parts["input"].shape), "reference": "reference" in parts})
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


def _levels(**given: Levels) -> list[Level]:
    levels = [
        Level(**{name: value})
        for name, values in given.items()
        if values is not None
        for value in np.atleast_1d(values).tolist()
    ]
    if len(set(levels)) < len(levels):
        raise UsageError("Give each level only once.")
    return levels


def _choices(
    methods: str | PathLike | Sequence[str | PathLike] | None, levels: list[Level], console: Console
) -> list[str]:
    """The methods to run, checked before any work."""
    if methods is None:
        return [DEFAULT_MODEL] if levels else [name for name in METHODS if _is_installed(name, console)]
    choices = [fspath(methods)] if isinstance(methods, str | PathLike) else [fspath(one) for one in methods]
    if not choices or len(set(choices)) < len(choices):
        raise UsageError("Name at least one method, and each only once.")
    if levels and set(choices) <= {*BASELINES, NOISE2VOID}:
        raise UsageError("Levels apply to models, and the methods hold none.")
    for choice in choices:
        if choice in BASELINES:
            BASELINES[choice].library()
        elif choice not in METHODS:
            try:
                model_folder(choice)
            except UsageError as error:
                raise UsageError(
                    f"'{choice}' is no method. Give {', '.join(METHODS)}, or a model's folder."
                ) from error
    return choices


def _is_installed(name: str, console: Console) -> bool:
    try:
        return name not in BASELINES or bool(BASELINES[name].library())
    except PslError as error:
        console.warn(f"Left out {name}. {error}")
        return False


def _middle_part(scan: Scan, layout: Scan, slices: int) -> ArrayScan:
    """The middle of `layout`'s longest stack, read from `scan` into memory."""
    stack = max(layout.stacks, key=len)
    start = stack.start + max(len(stack) - slices, 0) // 2
    stop = min(start + slices, stack.stop)
    return ArrayScan(
        scan.read(start, stop), pixel_mm=scan.pixel_mm, positions_mm=layout.positions_mm[start:stop]
    )


def _runs(
    choices: list[str],
    levels: list[Level],
    scan: Scan,
    parts: dict[str, ArrayScan],
    settings: Settings,
    minutes: float,
    device: str,
) -> Iterator[tuple[str, Callable[[], Method]]]:
    """For each row, its name on the console and how to make its method ready."""
    reference = parts["reference"].array if "reference" in parts else None
    folders = [choice for choice in choices if choice not in METHODS]

    def loaded(choice: str, level: Level) -> Method:
        model = load(choice, **vars(level), device=device)
        # A folder's name can identify a patient, so trained models are told apart by their order.
        name = (
            choice if choice in BUNDLES else f"Your model {folders.index(choice) + 1} ({model.spec.method})"
        )
        return model_method(f"{name}, {level}" if levels else name, model)

    for choice in choices:
        if choice in BASELINES:
            noisy = parts["input"].array
            yield choice, partial(filter_method, BASELINES[choice], noisy, reference, settings.window_hu)
        elif choice == NOISE2VOID:
            yield (
                f"{choice}, which trains for {minutes:g} min",
                partial(noise2void_method, [scan], minutes=minutes, device=device),
            )
        else:
            yield from (
                (f"{choice} at {level}", partial(loaded, choice, level)) for level in levels or [Level()]
            )


def _run(
    prepare: Callable[[], Method], parts: dict[str, ArrayScan], settings: Settings
) -> tuple[Summary, np.ndarray]:
    source = parts["input"]
    started_s = time.perf_counter()
    method = prepare()
    # The first call pays for compiling and caches, which a whole scan would pay only once.
    with suppress(NoNoiseFound):
        method.denoise(_middle_part(source, source, 1))
    ready_s = time.perf_counter()
    denoised = method.denoise(source)
    times = {
        "ms_per_slice": 1000 * (time.perf_counter() - ready_s) / len(denoised),
        "setup_s": ready_s - started_s,
    }
    return {
        "method": method.name,
        "settings": method.settings,
        **_measures(parts, denoised, settings),
        **times,
    }, denoised


def _measures(parts: dict[str, ArrayScan], denoised: np.ndarray, settings: Settings) -> Summary:
    result = ArrayScan(denoised, pixel_mm=parts["input"].pixel_mm)
    others = {role: part for role, part in parts.items() if role != "input"}
    summary = Assessment({"input": parts["input"], "denoised": result, **others}, settings).summary()
    edges = summary["edges"]["high_contrast"]
    return {
        **{key: summary[key]["denoised"] for key in ("noise_hu", "nps_mean_frequency_per_mm", "msr", "cnr")},
        "epr": edges["epr"] if edges else math.nan,
        "evenness": summary["evenness"],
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
