"""Remake the shipped weights of the `psl` bundle, in about five minutes on one core.

    python scripts/psl_weights.py OPEN_DATA

OPEN_DATA is a folder of the openly licensed CT that the model card credits. The network learns from noisy
images alone: crops of those scans as they are, and simulated low-dose scans of such crops and of phantoms.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import monai_psl
from monai_psl.catalog import WEIGHTS_FILE, model_folder
from monai_psl.io import ArrayScan, Scan, find_scans
from monai_psl.noise import Kernel, make_phantom, simulate_scan

SIZE_PX = 256


def crop(scans: list[Scan], rng: np.random.Generator, *, halved: bool) -> torch.Tensor:
    """Part of a random slice. Halving its size leaves little of its own noise, and much detail."""
    scan = scans[rng.integers(len(scans))]
    index = int(rng.integers(scan.shape[0]))
    hu = torch.from_numpy(scan.read(index, index + 1))
    hu = functional.avg_pool2d(hu, 2) if halved else hu
    top, left = (int(rng.uniform(0.2, 0.8) * max(0, size - SIZE_PX)) for size in hu.shape[1:])
    return hu[:, top : top + SIZE_PX, left : left + SIZE_PX]


def examples(scans: list[Scan], count: int) -> Iterator[torch.Tensor]:
    rng = np.random.default_rng(0)
    for seed in range(count):
        if seed % 6 == 0:
            yield crop(scans, rng, halved=False)
            continue
        if seed % 6 == 1:
            anatomy = make_phantom(
                1, SIZE_PX, seed=seed, pixel_mm=1.0, region=rng.choice(["abdomen", "chest", "head"])
            )
        else:
            anatomy = crop(scans, rng, halved=seed % 2 == 0).nan_to_num(-1000.0).clamp(min=-1000)
        # Mostly sharp kernels, whose noise is what the method can remove.
        kernel = Kernel(rng.uniform(0.33, 0.8), boost=rng.uniform(0, 1), steepness=rng.uniform(2.5, 5))
        noise_hu = float(np.exp(rng.uniform(np.log(15), np.log(250))))
        yield simulate_scan(
            anatomy, pixel_mm=rng.uniform(0.6, 0.95), noise_hu=noise_hu, kernel=kernel, seed=seed
        ).noisy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("open_data", type=Path)
    parser.add_argument("--examples", type=int, default=240)
    parser.add_argument("--iterations", type=int, default=6000)
    args = parser.parse_args()
    scans = [ArrayScan(hu.numpy()) for hu in examples(find_scans(args.open_data).scans, args.examples)]
    with tempfile.TemporaryDirectory() as scratch:
        model = monai_psl.train(
            scans, scratch, model="psl", from_scratch=True, iterations=args.iterations, mlflow=False
        )
        shutil.copyfile(model / WEIGHTS_FILE, model_folder("psl") / WEIGHTS_FILE)


if __name__ == "__main__":
    main()
