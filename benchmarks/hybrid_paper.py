"""The comparison of Park, Lee and Lee (2015): their filter, NLM and the guided filter at K_N = 3.

    python benchmarks/hybrid_paper.py CT_SCAN

It trains the paper's models afresh. NLM and the guided filter are tuned on each image against its truth.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy import special
from skimage.data import shepp_logan_phantom

import monai_psl
from monai_psl.evaluation import CNRMetric, EPRMetric, MSRMetric, compute_isnr
from monai_psl.evaluation.baselines import GUIDED_FILTER, NON_LOCAL_MEANS, tune_to_reference
from monai_psl.io import find_scan
from monai_psl.transforms import RandQuantumNoise

WINDOW_HU = (-160, 240)
Filter = Callable[[np.ndarray], np.ndarray]


def paper_models() -> dict[str, Filter]:
    models = {}
    with tempfile.TemporaryDirectory() as scratch:
        for count, name in ((1, "Hybrid, one edge enhancer"), (3, "Hybrid, three edge enhancers")):
            options = {"overlays": ["hybrid_paper"], "edge_enhancers": count, "mlflow": False, "quiet": True}
            models[name] = monai_psl.load(
                monai_psl.train(None, Path(scratch, str(count)), model="hybrid", **options)
            )
    return models


def corrupt_and_filter(clean: np.ndarray, models: dict[str, Filter]) -> dict[str, np.ndarray]:
    noisy = RandQuantumNoise(k_n=3).set_random_state(2015)(clean)
    peers = {peer.name: tune_to_reference(peer, noisy, clean) for peer in (GUIDED_FILTER, NON_LOCAL_MEANS)}
    return {"Noisy": noisy} | {name: run(noisy) for name, run in (peers | models).items()}


def edge_image() -> tuple[np.ndarray, np.ndarray]:
    """A slanted step from 80 to 160, and labels for the flat parts of its bright (1) and dark (2) sides."""
    rows, columns = np.indices((256, 256))
    distance_px = (columns - 128 - 0.1 * (rows - 128)) / np.hypot(1, 0.1)
    return 80 + 80 * special.ndtr(distance_px / 0.8), 1 * (distance_px > 20) + 2 * (distance_px < -20)


def table(ct_slice_hu: np.ndarray) -> str:
    """Markdown: RMSE and ISNR on Shepp-Logan and on the windowed slice, and MSR, CNR and EPR on a step."""
    models = paper_models()
    windowed = np.interp(np.nan_to_num(ct_slice_hu, nan=WINDOW_HU[0]), WINDOW_HU, (0, 255))
    cells: dict[str, list[str]] = {}
    for clean in (255 * shepp_logan_phantom(), windowed):
        images = corrupt_and_filter(clean, models)
        for name, image in images.items():
            rmse, isnr_db = (
                np.sqrt(np.mean((image - clean) ** 2)),
                compute_isnr(image, clean, images["Noisy"]),
            )
            cells.setdefault(name, []).extend([f"{rmse:.2f}", f"{isnr_db:.2f}"])

    def batch(image: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(image, dtype=torch.float32)[None, None]

    step, sides = edge_image()
    measures = ((MSRMetric(zero=0), sides == 1), (CNRMetric(), sides), (EPRMetric(min_contrast=30), step))
    for name, image in corrupt_and_filter(step, models).items():
        cells[name] += [f"{float(metric(batch(image), batch(truth))):.2f}" for metric, truth in measures]

    header = ["Shepp-Logan RMSE", "ISNR, dB", "CT slice RMSE", "ISNR, dB", "Step MSR", "CNR", "EPR"]
    rows = [["Filter", *header], ["---"] * (len(header) + 1), *([name, *row] for name, row in cells.items())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ct_scan", type=Path, help="a scan with little noise; its middle slice is used")
    scan = find_scan(parser.parse_args().ct_scan)
    print(table(scan.read(scan.shape[0] // 2, scan.shape[0] // 2 + 1)[0]))
