"""A phantom study at three doses, after AAPM TG-233: noise, texture, resolution and detectability.

    python benchmarks/phantom.py [--only phantom|detectability] [--model NAME|MODEL] [LEVEL] [--write]

`detectability` is the FDA's low-contrast measure; see hotelling.py.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import hotelling
import numpy as np
import torch
from results_page import add_table_options, show_tables
from water_phantom import (
    DOSES,
    FLOOR_HU,
    PIXEL_MM,
    SINGLE_SLICES_MM,
    blur,
    discs,
    through_kernel,
    uniform_scan,
)

import monai_psl
from monai_psl.cli.options import add_level_options, add_model_option
from monai_psl.denoising import LoadedModel
from monai_psl.evaluation import DetectabilityMetric, NoiseMetric, NPSMetric, TTFMetric
from monai_psl.evaluation.observer import confidence_interval
from monai_psl.evaluation.outputs import format_number, markdown_table
from monai_psl.exits import exit_on_error

# Near slices may help each other, and the phantom is the same in all of them.
STEPS_MM = {"single slices": SINGLE_SLICES_MM, "slices 2 mm apart": 2.0}
INSERT_RADIUS_PX = 20
INSERTS = {900: (72.3, 72.6), -1000: (72.6, 183.3), 120: (183.2, 72.4), 30: (183.4, 183.7)}  # HU: centre
LESIONS_MM_HU = ((6, -20), (4, 40))
PATCH_PX = 32
SITES = [(row, column) for row in range(64, 193, PATCH_PX) for column in range(64, 193, PATCH_PX)]
# A model that looks two slices each way makes the scores of five in a row depend on each other.
BOOTSTRAP_BLOCK = 5


@dataclass
class Measures:
    noise_hu: float
    mean_frequency_per_mm: float
    mtf50_per_mm: dict[int, float]
    observers: list[DetectabilityMetric]


def additions() -> list[torch.Tensor]:
    """What is added to the uniform scan, as the kernel shows it: the inserts, then each kind of lesion."""
    objects = [sum(hu * discs([centre], INSERT_RADIUS_PX) for hu, centre in INSERTS.items())]
    objects += [hu * discs(SITES, mm / 2 / PIXEL_MM) for mm, hu in LESIONS_MM_HU]
    return [through_kernel(part) for part in objects]


def patches(scan: torch.Tensor) -> torch.Tensor:
    half = PATCH_PX // 2
    return torch.cat([scan[..., r - half : r + half, c - half : c + half] for r, c in SITES], 1)


def measure(uniform: torch.Tensor, process: Callable[[torch.Tensor], torch.Tensor]) -> Measures:
    """Every version of the phantom has the same noise, so subtracting the uniform one leaves the response."""
    plain, inserts, *lesions = (
        process((uniform + part).clamp(min=FLOOR_HU))[:, None] for part in [0, *additions()]
    )
    middle = torch.zeros_like(plain)
    middle[..., 64:192, 64:192] = 1
    nps = NPSMetric(pixel_mm=(PIXEL_MM, PIXEL_MM), roi_px=64)
    nps(plain, middle)
    mtf50 = {}
    for hu, centre in INSERTS.items():
        ttf = TTFMetric(centre_px=centre, radius_px=INSERT_RADIUS_PX, pixel_mm=PIXEL_MM)
        ttf((inserts - plain).mean(0, keepdim=True))
        mtf50[hu] = ttf.aggregate().item()
    observers = [DetectabilityMetric(pixel_mm=(PIXEL_MM, PIXEL_MM)) for _ in lesions]
    for observer, present in zip(observers, lesions, strict=True):
        observer(patches(present), patches(plain))
    noise_hu = NoiseMetric()(plain, middle).mean().item()
    return Measures(noise_hu, nps.spectrum().mean_frequency_per_mm, mtf50, observers)


def image_quality(before: Measures, after: Measures) -> dict[str, str]:
    def change(old: float, new: float, spec: str) -> str:
        return f"{old:{spec}} → {new:{spec}} ({new / old - 1:+.0%})"

    return {
        "Noise (HU)": change(before.noise_hu, after.noise_hu, ".1f"),
        "NPS mean (/mm)": change(before.mean_frequency_per_mm, after.mean_frequency_per_mm, ".2f"),
        **{
            f"MTF50, {hu:+} HU": format_number(after.mtf50_per_mm[hu] / before.mtf50_per_mm[hu] - 1, "+z.1%")
            for hu in INSERTS
        },
    }


def detectability(before: Measures, after: Measures) -> dict[str, str]:
    def with_interval(value: float, resampled: np.ndarray) -> str:
        return "{:.2f} ({:.2f}–{:.2f})".format(value, *confidence_interval(resampled))

    cells = {}
    for (mm, hu), *observers in zip(LESIONS_MM_HU, before.observers, after.observers, strict=True):
        old, new = (observer.aggregate().item() for observer in observers)
        olds, news = (observer.bootstrap(BOOTSTRAP_BLOCK) for observer in observers)
        cells[f"d′ of {mm} mm, {hu:+} HU: input"] = with_interval(old, olds)
        cells[f"{mm} mm: denoised"] = with_interval(new, news)
        cells[f"{mm} mm: ratio"] = with_interval(new / old, news / olds)
    return cells


def table(loaded: LoadedModel, slices: int = 60, seed: int = 0) -> str:
    runs = {name: partial(loaded, spacing_mm=(mm, PIXEL_MM, PIXEL_MM)) for name, mm in STEPS_MM.items()}
    control = {"control: Gaussian blur": blur}
    quality, detection = [], []
    for dose in DOSES:
        uniform = uniform_scan(dose, slices, seed)
        before = measure(uniform, lambda scan: scan)
        for name, process in (runs | control if dose == DOSES[-1] else runs).items():
            after = measure(uniform, process)
            label = {"Dose": f"{dose:.0%}", "Run": name}
            quality.append(label | image_quality(before, after))
            detection.append(label | detectability(before, after))
    caption = (
        f"`{loaded.spec.method}` at {loaded.level}, {slices} slices at each dose. "
        f"The input's MTF50 is {before.mtf50_per_mm[900]:.3f} cycles/mm."
    )
    return "\n\n".join([caption, markdown_table(quality), markdown_table(detection)])


def main() -> None:
    tables = {"phantom": table, "detectability": hotelling.table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_model_option(parser, "the model")
    add_level_options(parser)
    add_table_options(parser, tables)
    parser.add_argument("--slices", type=int, help="at each dose (default 60, and 200 for detectability)")
    parser.add_argument("--seed", type=int, default=0, help="for another draw of the noise")
    args = parser.parse_args()
    with exit_on_error():
        model = monai_psl.load(
            args.model, dose_gain=args.dose_gain, noise_hu=args.noise_hu, strength=args.strength
        )
        size = {"slices": args.slices} if args.slices else {}
        show_tables(
            {name: partial(make, model, seed=args.seed, **size) for name, make in tables.items()}, args
        )


if __name__ == "__main__":
    main()
