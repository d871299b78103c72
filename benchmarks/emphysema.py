"""What one noise level does to an emphysema score, the share of lung below −950 HU, across doses and kernels.

    python benchmarks/emphysema.py CHESTS [CHESTS ...] [--noise HU] [--model NAME|MODEL] [--write]

Each scan's own noise is raised to simulate half and a quarter of its dose. Series of one patient's scan, as
in two kernels, are scored on the same slices if they share them.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from results_page import RESULTS_PAGE, replace_table, scan_name
from scipy import ndimage

import monai_psl
from monai_psl.cli.options import add_model_option
from monai_psl.denoising import LoadedModel
from monai_psl.errors import UsageError
from monai_psl.evaluation.outputs import markdown_table
from monai_psl.evaluation.regions import erode, smooth
from monai_psl.exits import exit_on_error
from monai_psl.io import ArrayScan, Scan, find_scans
from monai_psl.noise import lower_dose

EMPHYSEMA_HU, LUNG_HU, FLOOR_HU = -950, -500, -1024
DOSES = (1.0, 0.5, 0.25)
SLICES = 6
# The trachea and bubbles of gas are smaller.
MIN_LUNG_MM2 = 1000


def lung_mask(image: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """Large spaces of air inside the body, less their rim."""
    parts, count = ndimage.label(smooth(np.nan_to_num(image, nan=FLOOR_HU)) > LUNG_HU)
    if not count:
        return np.zeros(image.shape, bool)
    body = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    spaces = ndimage.label(ndimage.binary_fill_holes(body) & (parts == 0))[0]
    large = np.bincount(spaces.ravel()) * np.prod(pixel_mm) > MIN_LUNG_MM2
    return erode(large[spaces] & (spaces > 0), 2)


def chosen_slices(scan: Scan, scans: list[Scan]) -> range:
    """The middle of the shortest series that lies wholly on this one's slices, which may be itself."""

    def places(other: Scan) -> np.ndarray:
        return np.flatnonzero(np.isin(scan.positions_mm.round(1), other.positions_mm.round(1)))

    twins = [
        other for other in scans if other.pixel_mm == scan.pixel_mm and len(places(other)) == other.shape[0]
    ]
    shared = min(map(places, twins), key=len, default=np.arange(scan.shape[0]))
    start = shared[max(len(shared) - SLICES, 0) // 2]
    return range(scan.shape[0])[start : start + SLICES]


def scores(scan: Scan, slices: range, model: LoadedModel) -> np.ndarray | None:
    """For each dose: noise before and after in HU, then the score before and after in percent."""
    hu, positions_mm = scan.read(slices.start, slices.stop), scan.positions_mm[slices]
    # One mask serves every dose, so only the values differ.
    lung = np.stack([lung_mask(image, scan.pixel_mm) for image in hu])
    if not lung.any():
        return None
    rows = []
    for dose in DOSES:
        noisy = lower_dose(torch.from_numpy(hu), dose, positions_mm, torch.Generator().manual_seed(0))
        noisy = noisy.round().clamp(min=FLOOR_HU).numpy()
        slabs = list(model.stream(ArrayScan(noisy, pixel_mm=scan.pixel_mm, positions_mm=positions_mm)))
        before_hu, after_hu, denoised = (
            np.concatenate([getattr(slab, part) for slab in slabs])
            for part in ("noise_before_hu", "noise_after_hu", "image")
        )
        shares = [100 * np.mean(np.rint(image[lung]) < EMPHYSEMA_HU) for image in (noisy, denoised)]
        rows.append([np.nanmedian(before_hu), np.nanmedian(after_hu), *shares])
    return np.array(rows)


def table(folders: list[Path], model: LoadedModel) -> str:
    scans = [scan for folder in folders for scan in find_scans(folder).scans]
    measured = {scan: scores(scan, chosen_slices(scan, scans), model) for scan in scans}
    measured = {scan: values for scan, values in measured.items() if values is not None}
    if not measured:
        raise UsageError("Found no scan with lung in its middle slices.")
    titles = {"Noise (HU)": ".0f", "Noise after": ".0f", "Score (%)": ".1f", "Score after": ".1f"}
    rows = [
        {
            "Scan": scan_name(scan),
            "Kernel": scan.kernel or "–",
            **{
                title: " / ".join(format(x, spec) for x in column)
                for (title, spec), column in zip(titles.items(), values.T, strict=True)
            },
            "Range over doses": "{:.1f} → {:.1f}".format(*np.ptp(values[:, 2:], axis=0)),
        }
        for scan, values in measured.items()
    ]
    before, after = np.mean([np.ptp(values[:, 2:], axis=0) for values in measured.values()], axis=0)
    caption = (
        f"`{model.spec.method}` at {model.level}, on {SLICES} slices of each scan at "
        f"{' / '.join(f'{dose:.0%}' for dose in DOSES)} of its dose. The score's range over doses goes from "
        f"{before:.1f} to {after:.1f} percentage points on average."
    )
    if len(measured) < len(scans):
        caption += f" {len(scans) - len(measured)} of {len(scans)} scans have no lung in their middle slices."
    return f"{caption}\n\n{markdown_table(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "folders", metavar="CHESTS", type=Path, nargs="+", help="files or folders of chest scans"
    )
    parser.add_argument(
        "--noise", type=float, default=15.0, metavar="HU", help="the common level (default 15)"
    )
    add_model_option(parser, "the model")
    parser.add_argument("--write", action="store_true", help="also put the table in docs/results.md")
    args = parser.parse_args()
    with exit_on_error():
        print(text := table(args.folders, monai_psl.load(args.model, noise_hu=args.noise)))
        if args.write:
            replace_table(RESULTS_PAGE, "emphysema", text)


if __name__ == "__main__":
    main()
