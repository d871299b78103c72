"""The noise measurement, the use of neighbours and the uncertainty, against simulated truth."""

import torch
from torch import Tensor
from torch.nn import functional

import monai_psl
from monai_psl.evaluation.outputs import markdown_table
from monai_psl.noise import CELL_PX, Kernel, make_phantom, measure_noise, simulate_scan

SLICES, SIZE_PX = 9, 384
# Region, kernel, pixel, thickness and step in mm, noise in HU.
SCANS = (
    ("abdomen", "soft", 0.75, 1.0, 1.0, 30),
    ("abdomen", "sharp", 0.75, 1.0, 1.0, 70),
    ("abdomen", "soft", 0.75, 1.2, 0.6, 30),
    ("chest", "standard", 0.75, 1.0, 0.7, 40),
    ("head", "soft", 0.5, 1.0, 0.5, 8),
    ("abdomen", "soft", 0.75, 3.0, 2.0, 25),
    ("abdomen", "soft", 0.75, 5.0, 5.0, 20),
)


def _row(
    seed: int, region: str, kernel: str, pixel_mm: float, thickness_mm: float, step_mm: float, noise_hu: float
) -> dict[str, str]:
    geometry = {"pixel_mm": pixel_mm, "step_mm": step_mm, "thickness_mm": thickness_mm}
    phantom = make_phantom(SLICES, SIZE_PX, seed=seed, region=region, **geometry)
    overlap = 1 - step_mm / thickness_mm
    clean, noisy = simulate_scan(
        phantom, pixel_mm=pixel_mm, noise_hu=noise_hu, kernel=Kernel.named(kernel), overlap=overlap, seed=seed
    )
    body = clean > -950
    span_hu = functional.max_pool2d(clean, 7, 1, 3) + functional.max_pool2d(-clean, 7, 1, 3)
    flat = (clean > -200) & (span_hu < 0.7 * noise_hu)

    def ratio_db(worse: Tensor, better: Tensor) -> Tensor:
        errors = [((image - clean).square() * body).sum((1, 2)) for image in (worse, better)]
        return 10 * torch.log10(errors[0] / errors[1])

    field = measure_noise(noisy.clamp(min=-1024), step_mm * torch.arange(SLICES))
    true_hu = functional.avg_pool2d((noisy - clean).square(), CELL_PX).sqrt()
    level = (field.sigma_hu / true_hu)[functional.avg_pool2d(clean, CELL_PX) > -950].median()
    denoise = monai_psl.load("cpsl", strength=1)
    alone = denoise(noisy, spacing_mm=(100, pixel_mm, pixel_mm))
    fused, error_hu = denoise(noisy, spacing_mm=(step_mm, pixel_mm, pixel_mm), uncertainty=True)
    left = (monai_psl.denoise(noisy, spacing_mm=(step_mm, pixel_mm, pixel_mm)) - clean)[flat].std() / (
        noisy - clean
    )[flat].std()
    added_db, standardised = ratio_db(alone, fused), ((fused - clean) / error_hu)[body]
    return {
        "Scan": f"{region}, {kernel}, {noise_hu} HU",
        "Thickness / step, mm": f"{thickness_mm:g} / {step_mm:g}",
        "Level, measured over true": f"{level:.2f}",
        "Slice correlation (true)": f"{field.slice_correlation:.2f} ({overlap:.2f})",
        "Noise left at dose gain 4": f"{left:.2f}",
        "Gain alone, dB": f"{ratio_db(noisy, alone).mean():.1f}",
        "Neighbours add": f"{added_db.mean():+.2f}",
        "At the worst slice": f"{added_db.min():+.2f}",
        "Error over uncertainty, RMS": f"{standardised.square().mean().sqrt():.2f}",
        "Within two": f"{(standardised.abs() < 2).float().mean():.0%}",
    }


def table() -> str:
    return markdown_table([_row(seed, *scan) for seed, scan in enumerate(SCANS)])


if __name__ == "__main__":
    print(table())
