"""Remake the quality tables of docs/results.md from a folder of low- and full-dose pairs.

    python benchmarks/quality.py PAIRS [--only TABLE ...] [--models NAME|MODEL ...] [LEVEL] [--write]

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

import monai_psl
from monai_psl.catalog import BUNDLES
from monai_psl.cli.options import add_level_options
from monai_psl.denoising import Level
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
                rows, columns = np.indices((roi.size_px,) * 2) - roi.size_px // 2
                distance_mm = np.hypot(rows * self.scan.pixel_mm[0], columns * self.scan.pixel_mm[1])
                roi.cut(image)[distance_mm < diameter_mm / 2] = contrast_hu
        return np.stack([smooth(image, LESION_BLUR_PX) for image in discs])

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


def score(case: Case, method: Method) -> list[float]:
    """Gain, margin, shift, and the share of each lesion's contrast that is kept."""
    denoised = case.run(method)
    gain_db = case.psnr_db(denoised) - case.psnr_db(case.low)
    tissue = np.stack([tissue_masks(smooth(image))["soft tissue"] for image in case.full])
    scores = [gain_db, gain_db - case.best_peer_db, float(np.nanmean((denoised - case.low)[tissue]))]
    for kind in LESIONS_MM_HU:
        lesions = case.lesions(*kind)
        response = case.run(method, lesions) - denoised
        scores.append(np.nansum(response * lesions) / np.sum(lesions**2) if lesions.any() else np.nan)
    return scores


def models_table(cases: list[Case], models: list[str], level: Level) -> str:
    columns = {"Gain (dB)": "+z.2f", "Margin (dB)": "+z.2f", "Shift (HU)": "+z.2f"}
    columns |= {f"{mm} mm, {hu:+} HU": ".2f" for mm, hu in LESIONS_MM_HU}
    tables = []
    for model in models:
        loaded = monai_psl.load(model, **vars(level))
        method = model_method(Path(model).name, loaded)
        scores = {case.name: score(case, method) for case in cases}
        scores["**Mean**"] = list(np.ma.masked_invalid(list(scores.values())).mean(axis=0).filled(np.nan))
        rows = [
            {f"`{method.name}`, {loaded.level}": name}
            | dict(zip(columns, map(format_number, values, columns.values()), strict=True))
            for name, values in scores.items()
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
        "models": lambda: models_table(
            read_cases(args.pairs), args.models, Level(args.dose_gain, args.noise_hu, args.strength)
        ),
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
    args = parser.parse_args()
    with exit_on_error():
        show_tables(tables, args)


if __name__ == "__main__":
    main()
