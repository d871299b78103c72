"""Low-contrast detectability as in the FDA's LCD-CT tool: a Hotelling observer on Laguerre-Gauss channels."""

import numpy as np
import torch
from scipy import special, stats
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

from monai_psl.denoising import LoadedModel
from monai_psl.evaluation.observer import BOOTSTRAP_DRAWS, confidence_interval
from monai_psl.evaluation.outputs import markdown_table

DISCS = {(3, 14): (88, 88), (5, 7): (88, 168), (7, 5): (168, 88), (10, 3): (168, 168)}  # (mm, HU): centre
CHANNELS = 5
WIDTH_PER_DIAMETER = 2 / 3
REACH_PX = 28
SLICES = 200
BATCH_SLICES = 50


def laguerre_gauss(width_px: float) -> np.ndarray:
    """``exp(−π r² / a²) L_j(2π r² / a²)``, `[CHANNELS, side, side]`, made blind to a patch's mean."""
    offsets = np.arange(-REACH_PX, REACH_PX + 1)
    argument = 2 * np.pi * (offsets[:, None] ** 2 + offsets**2) / width_px**2
    channels = np.stack([np.exp(-argument / 2) * special.eval_laguerre(j, argument) for j in range(CHANNELS)])
    return channels - channels.mean(axis=(1, 2), keepdims=True)


def responses(scan: torch.Tensor) -> np.ndarray:
    """`[discs, slices, CHANNELS]` at the place of each disc."""
    return np.stack(
        [
            np.tensordot(
                scan.numpy()[
                    :, row - REACH_PX : row + REACH_PX + 1, column - REACH_PX : column + REACH_PX + 1
                ],
                laguerre_gauss(WIDTH_PER_DIAMETER * mm / PIXEL_MM),
                axes=((1, 2), (1, 2)),
            )
            for (mm, _), (row, column) in DISCS.items()
        ]
    )


def auc(channels: np.ndarray) -> np.ndarray:
    """The area under the ROC curve, from `[..., with and without, two halves, slices, CHANNELS]`.

    The observer learns on each half and is scored on the other.
    """
    means = channels.mean(axis=-2, keepdims=True)
    centred = channels - means
    covariance = (centred.swapaxes(-1, -2) @ centred).mean(axis=-4)
    templates = np.linalg.solve(
        covariance, (means[..., 0, :, :, :] - means[..., 1, :, :, :]).swapaxes(-1, -2)
    )
    present, absent = np.moveaxis((channels @ templates[..., None, ::-1, :, :])[..., 0], -3, 0)
    count = present.shape[-1]
    ranks = stats.rankdata(np.concatenate([present, absent], axis=-1), axis=-1)[..., :count]
    return ((ranks.mean(axis=-1) - (count + 1) / 2) / count).mean(axis=-1)


def auc_and_resamples(channels: np.ndarray) -> np.ndarray:
    """`[1 + BOOTSTRAP_DRAWS, discs]` from `[discs, with and without, slices, CHANNELS]`.

    Every call draws the same slices, so the difference of two results is a paired comparison.
    """
    count = channels.shape[2] // 2
    halves = channels[:, :, : 2 * count].reshape(len(channels), 2, 2, count, -1)
    draws = np.random.default_rng(0).integers(count, size=(BOOTSTRAP_DRAWS, 1, 2, 2, count, 1))
    return np.stack([auc(halves), *(auc(np.take_along_axis(halves, draw, axis=3)) for draw in draws)])


def _change(after: np.ndarray, before: np.ndarray) -> str:
    low, high = confidence_interval((after - before)[1:])
    return f"{after[0] - before[0]:+z.3f} ({low:+z.3f} to {high:+z.3f})" + " **falls**" * (high < 0)


def table(model: LoadedModel, slices: int = SLICES, seed: int = 0) -> str:
    signal = through_kernel(sum(hu * discs([at], mm / 2 / PIXEL_MM) for (mm, hu), at in DISCS.items()))
    runs = {
        "input": lambda scan: scan,
        "denoised": lambda scan: model(scan, spacing_mm=(SINGLE_SLICES_MM, PIXEL_MM, PIXEL_MM)),
        "Gaussian blur": blur,
    }
    rows = []
    for dose in (DOSES[0], DOSES[-1]):
        seen: dict[str, list[list[np.ndarray]]] = {name: [[], []] for name in runs}
        for start in range(0, slices, BATCH_SLICES):
            for absent in (0, 1):
                count = min(BATCH_SLICES, slices - start)
                scan = uniform_scan(dose, count, seed=1000 * seed + 1 + start + absent)
                for name, run in runs.items():
                    seen[name][absent].append(
                        responses(run((scan + signal * (1 - absent)).clamp(min=FLOOR_HU)))
                    )
        areas = {}
        for name, batches in seen.items():
            by_disc = auc_and_resamples(np.stack([np.concatenate(one, axis=1) for one in batches], axis=1))
            areas[name] = np.column_stack([by_disc, by_disc.mean(axis=1)]).T
        for index, disc in enumerate([*(f"{mm} mm, {hu} HU" for mm, hu in DISCS), "**Mean**"]):
            before = areas["input"][index]
            changes = {f"Change, {name}": _change(areas[name][index], before) for name in list(runs)[1:]}
            rows.append({"Dose": f"{dose:.0%}", "Disc": disc, "Input's AUC": f"{before[0]:.3f}", **changes})
    caption = (
        f"`{model.spec.method}` at {model.level}, on {slices} single slices with the discs and "
        f"{slices} without. Brackets hold 95% intervals of the paired change."
    )
    return f"{caption}\n\n{markdown_table(rows)}"
