"""The methods that `compare` and the benchmarks set side by side, each made ready in its own way."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psl.denoising import LoadedModel, load
from monai_psl.errors import UsageError
from monai_psl.evaluation.baselines import Baseline, tune_to_noise, tune_to_reference
from monai_psl.io import ArrayScan, Scan
from monai_psl.noise import draw_noise, drawing_maps, measure_noise
from monai_psl.noise.padding import fill_padding
from monai_psl.training import train

# Filters are tuned on the middle of a few slices, which is enough for two settings and keeps it to seconds.
TUNING_SLICES = 2
TUNING_PX = 384


@dataclass(frozen=True)
class Method:
    """A denoiser of scans held in memory. NaN (padding) stays NaN."""

    name: str
    settings: dict[str, Any]
    denoise: Callable[[ArrayScan], np.ndarray]


def model_method(name: str, model: LoadedModel) -> Method:
    if model.spec.domain != "hu":
        raise UsageError(f"{name} is a model for grey-level pictures. Compare CT models only.")

    def denoise(scan: ArrayScan) -> np.ndarray:
        return np.concatenate([slab.image for slab in model.stream(scan)])

    return Method(
        name, {"network": model.spec.network, "weights": model.weights, "level": model.level_text}, denoise
    )


def noise2void_method(
    scans: list[Scan], *, minutes: float | None = None, iterations: int | None = None, device: str = "auto"
) -> Method:
    """Noise2Void, trained from scratch on these very scans by the trainer that our own models use."""
    with tempfile.TemporaryDirectory() as scratch:
        options: dict[str, Any] = {
            "overlays": ["noise2void"],
            "device": device,
            "mlflow": False,
            "quiet": True,
        }
        folder = train(
            scans, Path(scratch, "model"), model="psl", minutes=minutes, iterations=iterations, **options
        )
        return model_method("Noise2Void", load(folder, device=device))


def filter_method(
    baseline: Baseline,
    noisy: np.ndarray,
    reference: np.ndarray | None,
    window_hu: tuple[float, float],
    *,
    blend: bool = True,
    slices: int = TUNING_SLICES,
) -> Method:
    """The filter, tuned against the reference or, without one, by the scan's measured noise."""
    chosen = np.unique((2 * np.arange(slices) + 1) * len(noisy) // (2 * slices))
    starts = [max((size - TUNING_PX) // 2, 0) for size in noisy.shape[1:]]
    middle = (slice(None), *(slice(start, start + TUNING_PX) for start in starts))
    sample = _filled(noisy[chosen])[middle]
    if reference is None:
        noise = _fresh_noise(noisy[chosen])[middle]
        tuned, tuned_on = tune_to_noise(baseline, sample, noise, blend=blend), "estimated error"
    else:
        target = _filled(reference[chosen])[middle]
        tuned, tuned_on = (
            tune_to_reference(baseline, sample, target, window=window_hu, blend=blend),
            "reference",
        )

    def denoise(scan: ArrayScan) -> np.ndarray:
        hu = scan.read()
        return np.where(np.isnan(hu), hu, tuned(_filled(hu)))

    return Method(baseline.name, {**tuned.settings, "tuned_on": tuned_on}, denoise)


def _filled(hu: np.ndarray) -> np.ndarray:
    return fill_padding(torch.from_numpy(hu))[0].numpy()


def _fresh_noise(slices: np.ndarray) -> np.ndarray:
    hu = torch.from_numpy(slices)
    maps = drawing_maps(hu, measure_noise(hu))
    noise = draw_noise(maps, (hu.shape[1], hu.shape[2]), generator=torch.Generator().manual_seed(0))[:, 0]
    return noise.masked_fill(hu.isnan(), 0).numpy()
