"""The paper's ten bilateral filters on 512×512: the bank against OpenCV, with the same windows and threads.

python benchmarks/bank.py
"""

import time
from collections.abc import Callable

import cv2
import numpy as np
import torch
from scipy import ndimage
from skimage.data import shepp_logan_phantom
from skimage.transform import resize

from monai_psl.networks.hybrid import Bilateral, FilterBank
from monai_psl.networks.hybrid.paper import PAPER_BILATERALS
from monai_psl.transforms import RandQuantumNoise

SIZE_PX = 512


def opencv_bank(image: np.ndarray) -> np.ndarray:
    median, border = cv2.medianBlur(image, 3), cv2.BORDER_REPLICATE

    def one(each: Bilateral) -> np.ndarray:
        settings = 2 * each.radius_px + 1, each.sigma_range, each.sigma_px
        if each.guide == "median":
            return cv2.ximgproc.jointBilateralFilter(median, image, *settings, borderType=border)
        return cv2.bilateralFilter(image, *settings, borderType=border)

    return np.stack([one(each) for each in PAPER_BILATERALS])


def brute_force(image: np.ndarray, each: Bilateral) -> np.ndarray:
    """One neighbour at a time in float64, with nothing in common with the bank."""
    radius, image = each.radius_px, image.astype(np.float64)
    guide = ndimage.median_filter(image, 3, mode="nearest") if each.guide == "median" else image
    images, guides = (np.pad(plane, radius, mode="edge") for plane in (image, guide))
    total, weights = np.zeros_like(image), np.zeros_like(image)
    for row, column in np.ndindex(2 * radius + 1, 2 * radius + 1):
        if (distance := np.hypot(row - radius, column - radius)) <= radius:
            near = np.s_[row : row + image.shape[0], column : column + image.shape[1]]
            contrast = (guides[near] - guide) / each.sigma_range
            weight = np.exp(-0.5 * ((distance / each.sigma_px) ** 2 + contrast**2))
            total, weights = total + weight * images[near], weights + weight
    return total / weights


def measure(repeats: int = 7) -> dict[str, tuple[float, float]]:
    """For each implementation: its best time in ms, and its largest error in grey levels."""
    cv2.setNumThreads(torch.get_num_threads())
    clean = 255 * resize(shepp_logan_phantom(), (SIZE_PX, SIZE_PX))
    eight_bit = RandQuantumNoise().set_random_state(0)(clean).round().clip(0, 255).astype(np.uint8)
    image, bank = eight_bit.astype(np.float32), FilterBank(PAPER_BILATERALS)
    runs: dict[str, Callable[[], np.ndarray]] = {
        "FilterBank": lambda: bank(torch.from_numpy(image)[None, None])[0].numpy(),
        "OpenCV, float32": lambda: opencv_bank(image),
        "OpenCV, 8-bit": lambda: opencv_bank(eight_bit),
    }
    truth = np.stack([brute_force(image, each) for each in PAPER_BILATERALS])
    results = {}
    for name, run in runs.items():
        error, seconds = float(np.abs(run() - truth).max()), []
        for _ in range(repeats):
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        results[name] = 1000 * min(seconds), error
    return results


def table() -> str:
    """`measure`, as Markdown."""
    results = measure()
    lines = [
        f"| Threads: {torch.get_num_threads()} | Time, ms | Over the bank's | Largest error, grey levels |",
        "|---|---|---|---|",
    ]
    for name, (time_ms, error) in results.items():
        lines.append(f"| {name} | {time_ms:.0f} | {time_ms / results['FilterBank'][0]:.1f}× | {error:.2f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
