"""On a CUDA GPU: agreement with the CPU, speed from memory, and the PSL paper's training time.

python benchmarks/gpu.py
"""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from timing import SPACING_MM, markdown, seconds, volume

import monai_psl
from monai_psl.catalog import BUNDLES
from monai_psl.io import write_nifti

PAPER_ITERATIONS = 100_000


def inference() -> str:
    rows, few, many = [], volume(8), volume(512)
    for model in BUNDLES:
        cpu = monai_psl.load(model, device="cpu", precision="float32")
        gpu = functools.partial(monai_psl.load(model, device="cuda"), spacing_mm=SPACING_MM)
        rms_hu = np.sqrt(np.mean((gpu(few) - cpu(few, spacing_mm=SPACING_MM)) ** 2))
        rate = len(many) / seconds(functools.partial(gpu, many), 3)
        rows.append([f"`{model}`", f"{rms_hu:.3f}", f"{rate:,.0f}"])
    return markdown((torch.cuda.get_device_name(), "RMS from the CPU, HU", "Slices a second"), rows)


def paper_training(work: Path) -> str:
    scan = write_nifti(volume(32), work / "scan.nii")
    options = {"model": "psl", "overlays": ["psl_paper"], "mlflow": False, "quiet": True, "overwrite": True}
    times = []
    for iterations in (10, 50, 450):
        start = time.perf_counter()
        monai_psl.train(scan, work / "model", iterations=iterations, device="cuda", **options)
        times.append(time.perf_counter() - start)
    step_s = (times[2] - times[1]) / 400
    return (
        f"A step of the PSL paper's recipe took {1000 * step_s:.0f} ms over 400 steps, which makes "
        f"{PAPER_ITERATIONS * step_s / 60:.0f} minutes for its {PAPER_ITERATIONS:,}."
    )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU.")
    print(inference(), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(paper_training(Path(scratch)))
