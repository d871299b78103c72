"""The paper's ten bilateral filters on 512×512: the bank against OpenCV, with the same windows and threads.

python benchmarks/bank.py
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from scipy import ndimage
from skimage.data import shepp_logan_phantom
from skimage.transform import resize
from timing import markdown, seconds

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


def measure() -> dict[str, tuple[float, float]]:
    """For each implementation: its median time in ms, and its largest error in grey levels."""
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
        results[name] = 1000 * seconds(run), float(np.abs(run() - truth).max())
    return results


def table() -> str:
    """`measure`, as Markdown."""
    results = measure()
    rows = [
        [name, f"{time_ms:.0f}", f"{time_ms / results['FilterBank'][0]:.1f}×", f"{error:.2f}"]
        for name, (time_ms, error) in results.items()
    ]
    threads = f"{torch.get_num_threads()} threads"
    return markdown((threads, "ms", "Over the bank's", "Largest error, grey levels"), rows)


if __name__ == "__main__":
    print(table())
