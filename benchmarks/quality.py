"""Remake the quality tables of docs/results.md from a folder of low- and full-dose pairs.

    python benchmarks/quality.py PAIRS [--only TABLE ...] [--models NAME|MODEL ...] [LEVEL] [--write]
    python benchmarks/quality.py PAIRS_OF_CONSECUTIVE_SLICES --only volumes [--write]

PAIRS holds CASE/low.nii.gz and CASE/full.nii.gz. It may hold peers.json, which gives a case's PSNR window
and the gain of other denoisers on it: {"CASE": {"window": [-160, 240], "gain_db": {"BM3D": 5.5}}}.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import hybrid_paper
import numpy as np
import simulated_truth
import torch
from results_page import add_table_options, show_tables
from water_phantom import SINGLE_SLICES_MM

import monai_psl
from monai_psl.catalog import BUNDLES
from monai_psl.cli.options import add_level_options
from monai_psl.denoising import Level, LoadedModel
from monai_psl.errors import UsageError
from monai_psl.evaluation import WindowedPSNRMetric, WindowedSSIMMetric
from monai_psl.evaluation.baselines import TOTAL_VARIATION
from monai_psl.evaluation.fidelity import SOFT_TISSUE_WINDOW_HU
from monai_psl.evaluation.methods import Method, filter_method, model_method, noise2void_method
from monai_psl.evaluation.metrics import region_statistics
from monai_psl.evaluation.outputs import format_number, markdown_table
from monai_psl.evaluation.regions import Roi, find_flat_rois, smooth, tissue_masks
from monai_psl.exits import exit_on_error
from monai_psl.io import ArrayScan, Scan, find_scan
from monai_psl.io.pairing import Counterparts

LESIONS_MM_HU = ((8, -25), (6, -20), (4, 40))
LESION_BLUR_PX = 0.8
SPECK_MM = 1.3
BLENDS = (0.75, 0.8, 0.85, 0.9, 0.95, 1.0)
NOISE2VOID_ITERATIONS = 1000


@dataclass
class Case:
    name: str
    scan: Scan
    low: np.ndarray
    full: np.ndarray
    window_hu: tuple[float, float]
    best_peer_db: float
    flat: list[list[Roi]]  # of each slice, found on the full dose

    def run(self, method: Method, added: np.ndarray | float = 0.0) -> np.ndarray:
        geometry = {"pixel_mm": self.scan.pixel_mm, "positions_mm": self.scan.positions_mm}
        return method.denoise(ArrayScan(self.low + added, **geometry))

    def psnr_db(self, image: np.ndarray) -> float:
        return self._against_full(WindowedPSNRMetric, image)

    def ssim(self, image: np.ndarray) -> float:
        return self._against_full(WindowedSSIMMetric, image)

    def noise_hu(self, image: np.ndarray) -> float:
        return region_statistics([roi.cut(image[z]) for z, rois in enumerate(self.flat) for roi in rois])[1]

    def lesions(self, diameter_mm: float, contrast_hu: float) -> np.ndarray:
        """A disc in the middle of each flat region."""
        discs = np.zeros_like(self.low)
        for image, rois in zip(discs, self.flat, strict=True):
            for roi in rois:
                roi.cut(image)[self._distance_mm(roi) < diameter_mm / 2] = contrast_hu
        return np.stack([smooth(image, LESION_BLUR_PX) for image in discs])

    def specks(self) -> np.ndarray:
        """A dot of six times the low dose's noise, amid each flat region of every fourth slice."""
        dots, peak_hu = np.zeros_like(self.low), 6 * self.noise_hu(self.low)
        for image, rois in zip(dots[2::4], self.flat[2::4], strict=True):
            for roi in rois:
                roi.cut(image)[:] = peak_hu * np.exp2(-((2 * self._distance_mm(roi) / SPECK_MM) ** 2))
        return dots

    def _distance_mm(self, roi: Roi) -> np.ndarray:
        rows, columns = np.indices((roi.size_px,) * 2) - roi.size_px // 2
        return np.hypot(rows * self.scan.pixel_mm[0], columns * self.scan.pixel_mm[1])

    def _against_full(self, metric: Callable, image: np.ndarray) -> float:
        batches = (torch.from_numpy(slices)[:, None] for slices in (image, self.full))
        return metric(window=self.window_hu)(*batches).mean().item()


def read_cases(folder: Path) -> list[Case]:
    peers_file = folder / "peers.json"
    peers = json.loads(peers_file.read_text()) if peers_file.exists() else {}
    cases = []
    for low_file in sorted(folder.glob("*/low.nii.gz")):
        name, scan = low_file.parent.name, find_scan(low_file)
        full = Counterparts([find_scan(low_file.with_name("full.nii.gz"))], "full-dose").of(scan).read()
        known = peers.get(name, {})
        window_hu = tuple(known.get("window", SOFT_TISSUE_WINDOW_HU))
        best_db = max(known.get("gain_db", {}).values(), default=np.nan)
        cases.append(Case(name, scan, scan.read(), full, window_hu, best_db, list(map(find_flat_rois, full))))
    if not cases:
        raise UsageError(f"{folder} holds no CASE/low.nii.gz.")
    return cases


def best_gain_db(case: Case, denoised: np.ndarray) -> float:
    """In its best blend with the input, which is how the peers were scored."""
    blends = (case.low + share * (denoised - case.low) for share in BLENDS)
    return max(map(case.psnr_db, blends)) - case.psnr_db(case.low)


def common_scores(case: Case, model: LoadedModel) -> tuple[dict[str, float], np.ndarray]:
    """What both tables begin with, and the result at the model's level."""
    gain_db = best_gain_db(case, case.run(model_method("", model.at(Level(strength=1)))))
    denoised = case.run(model_method("", model))
    tissue = np.stack([tissue_masks(smooth(image))["soft tissue"] for image in case.full])
    scores = {
        "Best gain (dB)": gain_db,
        "Margin (dB)": gain_db - case.best_peer_db,
        "Gain at the level (dB)": case.psnr_db(denoised) - case.psnr_db(case.low),
        "Shift (HU)": float(np.nanmean((denoised - case.low)[tissue])),
    }
    return scores, denoised


def slice_scores(case: Case, model: LoadedModel) -> dict[str, float]:
    scores, denoised = common_scores(case, model)
    for mm, hu in LESIONS_MM_HU:
        lesions = case.lesions(mm, hu)
        response = case.run(model_method("", model), lesions) - denoised
        kept = np.nansum(response * lesions) / np.sum(lesions**2) if lesions.any() else np.nan
        scores[f"{mm} mm, {hu:+} HU"] = kept
    return scores


def volume_scores(case: Case, model: LoadedModel) -> dict[str, float]:
    scores, strongest = common_scores(case, model)[0], model.at(Level(strength=1))
    alone = strongest(case.low, spacing_mm=(SINGLE_SLICES_MM, *case.scan.pixel_mm))
    scores["Neighbours add (dB)"] = scores["Best gain (dB)"] - best_gain_db(case, alone)
    specks = case.specks()
    peaks = specks == specks.max()
    for name, each in (("Speck at the level", model), ("At strength 1", strongest)):
        method = model_method("", each)
        scores[name] = (case.run(method, specks) - case.run(method))[peaks].mean() / specks.max()
    return scores


def scores_table(
    cases: list[Case], models: list[str], level: Level, score: Callable[[Case, LoadedModel], dict[str, float]]
) -> str:
    tables = []
    for model in models:
        loaded = monai_psl.load(model, **vars(level))
        scores = {case.name: score(case, loaded) for case in cases}
        columns = list(scores[cases[0].name])
        scores["**Mean**"] = {key: np.nanmean([each[key] for each in scores.values()]) for key in columns}
        rows = [
            {f"`{Path(model).name}`, {loaded.level}": name}
            | {key: format_number(each[key], "+z.2f" if "(" in key else ".2f") for key in columns}
            for name, each in scores.items()
        ]
        tables.append(markdown_table(rows))
    return "\n\n".join(tables)


def psl_paper_table(cases: list[Case], iterations: int) -> str:
    psl = model_method("psl", monai_psl.load("psl"))
    psnr, ssim, noise = [], [], []
    for case in cases:
        methods = {
            "TV": filter_method(
                TOTAL_VARIATION, case.low, case.full, case.window_hu, blend=False, slices=len(case.low)
            ),
            "Noise2Void": noise2void_method([case.scan], iterations=iterations),
            "`psl`": psl,
        }
        images = {"Low dose": case.low} | {name: case.run(method) for name, method in methods.items()}
        psnr.append({"PSNR (dB)": case.name} | {name: f"{case.psnr_db(x):.2f}" for name, x in images.items()})
        ssim.append({"SSIM": case.name} | {name: f"{case.ssim(x):.3f}" for name, x in images.items()})
        images["Full dose"] = case.full
        noise.append(
            {"Noise (HU)": case.name} | {name: f"{case.noise_hu(x):.1f}" for name, x in images.items()}
        )
    caption = f"Noise2Void trained for {iterations} iterations on each case."
    return "\n\n".join([caption, *map(markdown_table, (psnr, ssim, noise))])


def hybrid_paper_table(cases: list[Case]) -> str:
    """The paper adds its own noise to a clean slice, so take one from the least noisy full-dose scan."""
    case = min(cases, key=lambda case: np.nan_to_num(case.noise_hu(case.full), nan=np.inf))
    image = np.nan_to_num(case.full[len(case.full) // 2], nan=-1000)
    return f"The CT slice is the middle full-dose slice of {case.name}.\n\n{hybrid_paper.table(image)}"


def main() -> None:
    tables: dict[str, Callable[[], str]] = {
        "models": lambda: scores_table(read_cases(args.pairs), args.models, level, slice_scores),
        "volumes": lambda: scores_table(read_cases(args.pairs), args.models[:1], level, volume_scores),
        "psl-paper": lambda: psl_paper_table(read_cases(args.pairs), args.n2v_iterations),
        "hybrid-paper": lambda: hybrid_paper_table(read_cases(args.pairs)),
        "simulated": simulated_truth.table,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", metavar="PAIRS", type=Path)
    add_table_options(parser, tables)
    add_level_options(parser)
    parser.add_argument("--models", nargs="+", default=list(BUNDLES), help="names or folders, for `models`")
    parser.add_argument("--n2v-iterations", type=int, default=NOISE2VOID_ITERATIONS, help="for each case")
    parser.set_defaults(only=[name for name in tables if name != "volumes"])
    args = parser.parse_args()
    with exit_on_error():
        level = Level(args.dose_gain, args.noise_hu, args.strength)
        show_tables(tables, args)


if __name__ == "__main__":
    main()
