"""Remake the shipped weights of the hybrid filter. It takes about five minutes on one core.

    python scripts/hybrid_weights.py OPEN_SCANS bundles/hybrid_filter_denoising/models/model.pt

The truth is phantoms, and openly licensed scans under simulated noise that swamps their own.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from monai_psl.catalog import model_folder
from monai_psl.engines import Budget, DenoiserTrainer
from monai_psl.handlers import Progress, ScheduleHandler, WarmupCosine
from monai_psl.io import Scan, find_scans
from monai_psl.losses import RecorruptedLoss
from monai_psl.models import read_spec
from monai_psl.noise import CELL_PX, Kernel, Scanner, make_phantom, measure_noise, sigma_map, simulate_scan
from monai_psl.noise.scanner import reconstructed_noise

SLICES, ITERATIONS = 200, 8000
SIZE_PX, PATCH_PX, BATCH = 512, 48, 12
PIXEL_MM = 0.75

Example = tuple[Tensor, Tensor, Tensor]  # a noisy slice, its noise maps, and its label


def open_slices(scans: list[Scan]) -> list[tuple[Tensor, float]]:
    """Each slice of anatomy with a soft kernel, and its own noise level."""
    slices = []
    for scan in scans:
        hu = torch.from_numpy(scan.read(0, scan.shape[0]))
        field = measure_noise(hu)
        if (hu > 300).sum() > 0.005 * hu.numel() and field.pixel_correlation > 0.3:
            rows, columns = (SIZE_PX - size for size in hu.shape[1:])
            margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
            hu = functional.pad(hu.nan_to_num(-1000.0), margins, value=-1000.0)
            slices += [(one, field.level_hu) for one in hu.split(1)]
    return slices


def make_example(slices: list[tuple[Tensor, float]], seed: int) -> Example:
    rng = np.random.default_rng(seed)
    sharpness = rng.uniform()
    cutoff_per_px = 0.15 if rng.uniform() < 0.08 else 0.22 + 0.36 * sharpness
    kernel = Kernel(
        cutoff_per_px / PIXEL_MM, rng.uniform(0, 1.5 * sharpness), rng.uniform(2, 3 + 3 * sharpness)
    )
    scanner = Scanner(rng.uniform(0.015, 0.028), rng.uniform(0, 3), rng.uniform(0, 0.5), rng.uniform(0, 0.25))
    low, high = (4, 400) if rng.uniform() < 0.3 else (15 * 3**sharpness, 45 * 3**sharpness)
    noise_hu = math.exp(rng.uniform(math.log(low), math.log(high)))
    quiet = [hu for hu, own_hu in slices if 2.2 * own_hu < noise_hu]
    if quiet and rng.uniform() < 0.7:
        clean = quiet[rng.integers(len(quiet))]
        generator = torch.Generator().manual_seed(seed)
        noisy = clean + reconstructed_noise(clean, PIXEL_MM, noise_hu, kernel, 0, scanner, generator)
    else:
        region = rng.choice(["abdomen", "chest", "head"], p=[0.75, 0.15, 0.1])
        phantom = make_phantom(1, SIZE_PX, seed=seed, pixel_mm=PIXEL_MM, region=region)
        settings = {"noise_hu": noise_hu, "kernel": kernel, "scanner": scanner}
        clean, noisy = simulate_scan(phantom, pixel_mm=PIXEL_MM, seed=seed, **settings)
    if rng.uniform() < 0.5:  # Streaks mostly lie along rows, but the filter should not count on it.
        clean, noisy = clean.mT, noisy.mT
    if rng.uniform() < 0.7:
        noisy = noisy.clamp(min=-1024)
    maps = measure_noise(noisy).maps()
    sigma_hu = sigma_map(maps, noisy.shape[1:])[0]
    # Soft tissue is read in the narrowest window, so errors show most there.
    weight = (0.05 + 0.25 * (clean > -950) + 0.7 * (clean > -250)) * (sigma_hu > 1)
    return noisy, maps[0], torch.cat([clean, weight, sigma_hu, torch.zeros_like(clean)])


def simulate(scans: list[Scan]) -> list[Example]:
    slices = open_slices(scans)
    # Small seeds are left for tests and benchmarks.
    return [make_example(slices, 1_000_000 + index) for index in trange(SLICES, desc="Simulating")]


def batches(examples: list[Example]) -> Iterator[dict[str, Tensor]]:
    """Endless patches with known truth, as the trainer and `RecorruptedLoss` take them."""
    chances = functional.avg_pool2d(torch.stack([label[1] for _, _, label in examples]), PATCH_PX, CELL_PX)

    def cut(index: int, top: int, left: int) -> Example:
        noisy, maps, label = examples[index]
        y, x, cells = top * CELL_PX, left * CELL_PX, PATCH_PX // CELL_PX
        pixels = np.s_[:, y : y + PATCH_PX, x : x + PATCH_PX]
        return noisy[pixels], maps[:, top : top + cells, left : left + cells], label[pixels]

    while True:
        places = np.unravel_index(torch.multinomial(chances.flatten(), BATCH, True).numpy(), chances.shape)
        parts = map(torch.stack, zip(*map(cut, *places), strict=True))
        yield dict(zip(("image", "noise", "label"), parts, strict=True))


def train(open_scans: Path, weights: Path) -> None:
    torch.manual_seed(0)
    network = read_spec(model_folder("hybrid")).build_network()
    DenoiserTrainer(
        device="cpu",
        network=network,
        train_data_loader=batches(simulate(find_scans(open_scans).scans)),
        loss=RecorruptedLoss(),
        optimizer=torch.optim.AdamW(network.parameters(), lr=2e-2),
        max_gradient_norm=1.0,
        budget=Budget(iterations=ITERATIONS),
        train_handlers=[ScheduleHandler(WarmupCosine()), Progress()],
    ).run()
    torch.save(network.state_dict(), weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("open_scans", type=Path)
    parser.add_argument("weights", type=Path)
    arguments = parser.parse_args()
    train(arguments.open_scans, arguments.weights)
