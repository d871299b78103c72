"""What the speed benchmarks share: a stopwatch, simulated input and tables."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from monai_psl.evaluation.outputs import markdown_table
from monai_psl.noise import make_phantom, simulate_scan

SPACING_MM = (2.0, 0.75, 0.75)


def seconds(run: Callable[[], Any], repeats: int = 9, warm_up: bool = True) -> float:
    """The median of `repeats` runs."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def in_turn[Name](runs: Mapping[Name, Callable[[], Any]], rounds: int = 3) -> dict[Name, float]:
    """Each one's median. They take turns, because a shared machine's speed drifts within minutes."""
    times = [[seconds(run, 1, warm_up=False) for run in runs.values()] for _ in range(rounds)]
    return dict(zip(runs, map(statistics.median, zip(*times, strict=True)), strict=True))


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return markdown_table([dict(zip(header, row, strict=True)) for row in rows])


@functools.cache
def simulated(size: int) -> np.ndarray:
    phantom = make_phantom(4 if size <= 512 else 2, size, seed=11, pixel_mm=SPACING_MM[1] * 512 / size)
    return simulate_scan(phantom, overlap=1 / 3, seed=11).noisy.clamp(min=-1024).round().numpy()


def volume(slices: int, size: int = 512) -> np.ndarray:
    return simulated(size)[np.arange(slices) % len(simulated(size))]
