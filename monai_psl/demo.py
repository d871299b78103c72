"""The whole product in under a minute, on a simulated scan."""

import shutil
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from monai_psl.api import denoise, train
from monai_psl.errors import UsageError
from monai_psl.io import find_scan, write_dicom_series
from monai_psl.noise import Kernel, make_phantom, simulate_scan

_PIXEL_MM, _STEP_MM = 0.9, 2.0
_WINDOW_HU = (-160, 240)
_MARK = ".monai-psl-demo"
_FOLDERS = ("low-dose", "model", "denoised")


def run_demo(folder: Path, model: str | None = None, *, minutes: float = 0.2, size_px: int = 320) -> Path:
    """Simulate, train, denoise and draw. Returns the picture's path."""
    _clear(folder)
    source, trained, result = (folder / name for name in _FOLDERS)
    print(f"Simulating a low-dose series in {source}.", flush=True)
    phantom = make_phantom(8, size_px, pixel_mm=_PIXEL_MM, step_mm=_STEP_MM)
    scan = simulate_scan(phantom, pixel_mm=_PIXEL_MM, noise_hu=45, kernel=Kernel.named("sharp"))
    write_dicom_series(scan.noisy.numpy(), source, pixel_mm=_PIXEL_MM, step_mm=_STEP_MM)

    train(source, trained, model=model, minutes=minutes)
    denoise(source, result, model=trained)

    truth = scan.clean.numpy()
    before, after = (find_scan(path, include_own_output=True).read() for path in (source, result))
    errors_hu = [np.sqrt(np.nanmean((image - truth)[truth > -500] ** 2)) for image in (before, after)]
    picture = folder / "demo.png"
    _draw(before[len(before) // 2], after[len(after) // 2], picture)
    print(f"Error against the noise-free truth: {errors_hu[0]:.1f} HU before, {errors_hu[1]:.1f} after.")
    print(f"See {picture}.")
    return picture


def _clear(folder: Path) -> None:
    """A demo replaces an earlier demo, and nothing else."""
    taken = [path for name in (*_FOLDERS, "demo.png") if (path := folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise UsageError(f"{taken[0]} exists, and is not from a demo. Choose another folder with -o.")
    for path in filter(Path.is_dir, taken):
        shutil.rmtree(path)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()


def _draw(before: np.ndarray, after: np.ndarray, path: Path) -> None:
    half_hu = (_WINDOW_HU[1] - _WINDOW_HU[0]) // 2
    panels = {
        "Low dose (simulated)": (before, _WINDOW_HU),
        "Denoised": (after, _WINDOW_HU),
        "Removed": (before - after, (-half_hu, half_hu)),
    }
    figure = Figure(figsize=(13.5, 5.0), layout="constrained")
    for axes, (title, (image, (low, high))) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=low, vmax=high)
        axes.set_title(f"{title}, {low} to {high} HU")
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
