"""The report's charts, and the figure of `compare`. They use no pyplot, so no screen and no global state."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monai_psl.evaluation.assessment import Assessment
from monai_psl.evaluation.verdicts import MAX_SHIFT_HU

COLOURS = {"input": "#d9822b", "denoised": "#1f6fd0", "reference": "#2f9461"}
LABELS = {"input": "Before", "denoised": "After", "reference": "Reference"}
INK = "#4a5565"


def noise_chart(assessment: Assessment) -> str:
    axes = _chart("Slice", "Noise (HU)")
    for name, noise_hu in assessment.noise.by_slice_hu.items():
        numbers = np.arange(1, len(noise_hu) + 1)
        axes.plot(numbers, noise_hu, ".-", markersize=4, color=COLOURS[name], label=LABELS[name])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _finish_lines(axes)


def spectrum_chart(assessment: Assessment) -> str:
    axes = _chart("Frequency (cycles/mm)", "Noise power (HU²·mm²)")
    for name, spectrum in assessment.noise.spectra.items():
        axes.plot(spectrum.frequency_per_mm, spectrum.power_hu2_mm2, color=COLOURS[name], label=LABELS[name])
    axes.margins(x=0)
    return _finish_lines(axes)


def sharpness_chart(assessment: Assessment) -> str:
    axes = _chart("Frequency (cycles/mm)", "Modulation")
    for (kind, tally), style in zip(assessment.edges.items(), ("-", ":"), strict=True):
        for name, transfer in tally.transfers(assessment.noise.input_hu).items():
            label = f"{LABELS[name]}, {kind.replace('_', ' ')}"
            shown = transfer.frequency_per_mm <= 0.5 / tally.pixel_mm
            curve = transfer.frequency_per_mm[shown], transfer.modulation[shown]
            # The input is drawn wide, so that it still shows where the result lies exactly on it.
            axes.plot(
                *curve, style, color=COLOURS[name], label=label, linewidth=3 if name == "input" else 1.5
            )
    axes.margins(x=0)
    return _finish_lines(axes)


def shift_chart(shift_hu: dict[str, float]) -> str:
    axes = _chart("", "Mean change (HU)")
    axes.axhspan(-MAX_SHIFT_HU, MAX_SHIFT_HU, color="#e9f5ee", zorder=0)
    axes.axhline(0, color=INK, linewidth=0.8)
    bars = axes.bar(
        [name.capitalize() for name in shift_hu], list(shift_hu.values()), 0.5, color=COLOURS["denoised"]
    )
    axes.bar_label(bars, fmt="{:+z.2f}", padding=3, color=INK)
    limit = 1.3 * max([MAX_SHIFT_HU, *map(abs, shift_hu.values())])
    axes.set_ylim(-limit, limit)
    return _data_url(axes)


def comparison_png(
    images: dict[str, np.ndarray], source: np.ndarray, window_hu: tuple[float, float], noise_hu: float
) -> bytes:
    """One column for each titled image: the slice, its middle enlarged, and what it took from `source`."""
    figure = Figure((2.7 * len(images), 8.6), facecolor="black", layout="constrained")
    grid = figure.subplots(3, len(images), squeeze=False)
    middle = tuple(slice(size * 5 // 16, size * 10 // 16 + 1) for size in source.shape)
    for column, (title, image) in zip(grid.T, images.items(), strict=True):
        views = (
            (image, window_hu),
            (image[middle], window_hu),
            (source - image, (-3 * noise_hu, 3 * noise_hu)),
        )
        for axes, (pixels, (low, high)) in zip(column, views, strict=True):
            axes.imshow(pixels, cmap="gray", vmin=low, vmax=high)
            axes.set(xticks=[], yticks=[], facecolor="black")
        column[0].set_title(title, color="white", fontsize=11, parse_math=False)
    rows = ("{:g} to {:g} HU".format(*window_hu), "Enlarged", f"Removed, ±{3 * noise_hu:.0f} HU")
    for axes, label in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(label, color="white")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120)
    return png.getvalue()


def _chart(x_label: str, y_label: str) -> Axes:
    axes = Figure((5.6, 3.1)).add_axes((0.12, 0.16, 0.86, 0.81))
    axes.set_xlabel(x_label, color=INK)
    axes.set_ylabel(y_label, color=INK)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#c5ccd6")
    axes.tick_params(colors=INK, length=0, labelsize=9, pad=5)
    axes.grid(axis="y", color="#e6e9ee")
    axes.set_axisbelow(True)
    return axes


def _finish_lines(axes: Axes) -> str:
    axes.set_ylim(0, 1.12 * axes.get_ylim()[1])
    axes.legend(frameon=False, fontsize=9, labelcolor=INK)
    return _data_url(axes)


def _data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    axes.get_figure(root=True).savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
