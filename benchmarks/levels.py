"""The noise that a dose gain leaves on real anatomy, over the noise that it asks for.

    python benchmarks/levels.py SCANS [SCANS ...] [--model NAME|MODEL] [--write]

A scan cannot be repeated, so `cpsl`'s estimate stands for its anatomy. That gets a fresh draw of the
scan's own noise, once added and once subtracted. Half the results' difference is the noise that is left.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from results_page import RESULTS_PAGE, replace_table, scan_name
from scipy import ndimage

import monai_psl
from monai_psl.cli.options import add_model_option
from monai_psl.denoising import Level, LoadedModel
from monai_psl.evaluation.outputs import format_number, markdown_table
from monai_psl.exits import exit_on_error
from monai_psl.io import ArrayScan, Scan, find_scans
from monai_psl.noise import drawing_maps, measure_noise
from monai_psl.noise.draw import draw_slices

SLICES = 4
DOSE_GAINS = (4, 9)
TISSUES_HU = {"Soft tissue": (-200, 250), "Lung": (-930, -700)}
LEAST_SHARE = 0.05  # of the slices, for a tissue to be scored
# The estimate alone would be smoother than any anatomy.
RESIDUAL_KEPT = 0.15


def flattest_quarter(anatomy: np.ndarray, tissue_hu: tuple[int, int]) -> np.ndarray | None:
    smooth = ndimage.gaussian_filter(anatomy, (0, 1, 1))
    span = ndimage.maximum_filter(smooth, (1, 9, 9)) - ndimage.minimum_filter(smooth, (1, 9, 9))
    tissue = (smooth > tissue_hu[0]) & (smooth < tissue_hu[1])
    return tissue & (span <= np.quantile(span[tissue], 0.25)) if tissue.mean() > LEAST_SHARE else None


def row(scan: Scan, model: LoadedModel) -> dict[str, str]:
    start = max(0, scan.shape[0] - SLICES) // 2
    hu = np.nan_to_num(scan.read(start, min(start + SLICES, scan.shape[0])), nan=-1024)
    positions_mm = scan.positions_mm[start : start + SLICES]

    def denoised(image: np.ndarray, by: LoadedModel) -> np.ndarray:
        slabs = by.stream(ArrayScan(image, pixel_mm=scan.pixel_mm, positions_mm=positions_mm))
        return np.concatenate([slab.image for slab in slabs])

    anatomy = denoised(hu, monai_psl.load(strength=1 - RESIDUAL_KEPT))
    maps = drawing_maps(source := torch.from_numpy(hu), measure_noise(source, positions_mm))
    noise = draw_slices(maps, hu.shape, torch.Generator().manual_seed(0)).numpy()
    levels = [*(Level(dose_gain=gain) for gain in DOSE_GAINS), Level(strength=1)]
    left = [
        (denoised(anatomy + noise, at) - denoised(anatomy - noise, at)) / 2 for at in map(model.at, levels)
    ]

    cells = {"Scan": scan_name(scan)}
    for tissue, range_hu in TISSUES_HU.items():
        flat = flattest_quarter(anatomy, range_hu)
        before_hu, *after_hu = (np.nan if flat is None else each[flat].std() for each in (noise, *left))
        cells[f"{tissue}: noise (HU)"] = format_number(before_hu, ".0f")
        for gain, level_hu in zip(DOSE_GAINS, after_hu, strict=False):
            cells[f"{tissue}, gain {gain}"] = format_number(level_hu / before_hu * gain**0.5, ".2f")
    return {**cells, "Lung: share left at strength 1": format_number(after_hu[-1] / before_hu, ".2f")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", metavar="SCANS", type=Path, nargs="+", help="files or folders of scans")
    add_model_option(parser, "the model")
    parser.add_argument("--write", action="store_true", help="also put the table in docs/results.md")
    args = parser.parse_args()
    with exit_on_error():
        model = monai_psl.load(args.model)
        scans = [scan for folder in args.folders for scan in find_scans(folder).scans]
        print(table := markdown_table([row(scan, model) for scan in scans]))
        if args.write:
            replace_table(RESULTS_PAGE, "levels", table)


if __name__ == "__main__":
    main()
