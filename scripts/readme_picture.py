"""Remake the README's picture: one open scan with its dose lowered by simulation, and then denoised.

python scripts/readme_picture.py SERIES docs/before-after.png
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import monai_psl
from monai_psl.io import find_scan
from monai_psl.simulation import stream_lower_dose

DOSE, WINDOW_HU, SLICE = 0.125, (-160, 240), 4
CROP = np.s_[55:440, 18:498]

if __name__ == "__main__":
    scan = find_scan(Path(sys.argv[1]))
    low = np.concatenate([*stream_lower_dose(scan, DOSE, seed=0)])
    step_mm = abs(float(scan.positions_mm[1] - scan.positions_mm[0]))
    denoised = monai_psl.denoise(low, spacing_mm=(step_mm, *scan.pixel_mm))
    pair = np.hstack([low[SLICE][CROP], denoised[SLICE][CROP]])
    Image.fromarray(np.interp(np.nan_to_num(pair, nan=-1000), WINDOW_HU, (0, 255)).astype(np.uint8)).save(
        sys.argv[2]
    )
