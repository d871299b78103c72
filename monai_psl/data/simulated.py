"""Scans to train on when the user gives none."""

import numpy as np

from monai_psl.io import ArrayScan, Scan
from monai_psl.noise import Kernel, make_phantom, simulate_scan

_SLICES, _SIZE_PX, _PIXEL_MM, _STEP_MM = 6, 192, 0.75, 2.0


def simulated_scans() -> list[Scan]:
    """A few small low-dose scans of phantoms, with soft to sharp kernels. Always the same ones."""
    scans: list[Scan] = []
    for seed, (kernel, noise_hu) in enumerate((("soft", 25), ("standard", 40), ("sharp", 60), ("ramp", 80))):
        phantom = make_phantom(_SLICES, _SIZE_PX, seed=seed, pixel_mm=_PIXEL_MM, step_mm=_STEP_MM)
        scan = simulate_scan(
            phantom, pixel_mm=_PIXEL_MM, noise_hu=noise_hu, kernel=Kernel.named(kernel), seed=seed
        )
        positions_mm = _STEP_MM * np.arange(_SLICES)
        scans.append(
            ArrayScan(scan.noisy.numpy(), pixel_mm=(_PIXEL_MM, _PIXEL_MM), positions_mm=positions_mm)
        )
    return scans
