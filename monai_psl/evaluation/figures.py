"""The report's charts, and the figure of `compare`. They use no pyplot, so no screen and no global state."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from monai_psl.evaluation.assessment import Assessment
from monai_psl.evaluation.phantom import PhantomStudy
from monai_psl.evaluation.spectrum import Spectrum
from monai_psl.evaluation.verdicts import MAX_SHIFT_HU
from monai_psl.evaluation.viewer import flips
from monai_psl.io import Scan

COLOURS = {"input": "#d9822b", "denoised": "#1f6fd0", "reference": "#2f9461"}
LABELS = {"input": "Before", "denoised": "After", "reference": "Reference"}
INK, MARK = "#4a5565", "#ffd54a"
MAX_MAPS = 5


def noise_chart(assessment: Assessment) -> str:
    axes = _chart("Slice", "Noise (HU)")
    for name, noise_hu in assessment.noise.by_slice_hu.items():
        numbers = np.arange(1, len(noise_hu) + 1)
        axes.plot(numbers, noise_hu, ".-", markersize=4, color=COLOURS[name], label=LABELS[name])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _finish_lines(axes)


def spectrum_chart(spectra: dict[str, Spectrum]) -> str:
    axes = _chart("Frequency (cycles/mm)", "Noise power (HU²·mm²)")
    for name, spectrum in spectra.items():
        axes.plot(spectrum.frequency_per_mm, spectrum.power_hu2_mm2, color=COLOURS[name], label=LABELS[name])
    axes.margins(x=0)
    return _finish_lines(axes)


def sharpness_chart(assessment: Assessment) -> str:
    axes = _chart("Frequency (cycles/mm)", "Modulation")
    for (kind, tally), style in zip(assessment.edges.items(), ("-", ":"), strict=True):
        for name, transfer in tally.transfers(assessment.noise.input_hu).items():
            label = f"{LABELS[name]}, {kind.replace('_', ' ')}"
            shown = transfer.up_to(0.5 / tally.pixel_mm)
            _plot_transfer(axes, name, shown.frequency_per_mm, shown.modulation, style, label)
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


def evenness_chart(removed: np.ndarray) -> str:
    axes = _chart("Share of the grain removed", "Tiles")
    axes.hist(removed.clip(-0.1, 1), 55, range=(-0.1, 1), color=COLOURS["denoised"])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0)
    return _data_url(axes)


def transfer_charts(phantom: PhantomStudy) -> dict[int, str]:
    """A small chart for each insert that has a transfer function, by its number."""
    charts = {}
    for number, transfers in phantom.transfers.items():
        axes = _chart("cycles/mm", "", (2.2, 1.9), (0.17, 0.22, 0.79, 0.63))
        for name, transfer in transfers.items():
            _plot_transfer(axes, name, transfer.frequency_per_mm, transfer.modulation)
        contrast_hu = phantom.responses[number - 1]["input"].contrast_hu
        axes.set_title(
            f"Insert {number}, {contrast_hu:+.0f} HU{', fitted' * (number in phantom.fitted)}".replace(
                "-", "−"
            ),
            color=INK,
            fontsize=9,
        )
        axes.set_ylim(0, max(1.1, axes.get_ylim()[1]))
        axes.margins(x=0)
        charts[number] = _data_url(axes)
    return charts


def phantom_maps(scan: Scan, phantom: PhantomStudy) -> list[str]:
    """A slice of each module with its inserts numbered, and a uniform one with the squares for the noise."""
    maps: list[str] = []
    left = dict(enumerate(phantom.layout.inserts, 1))
    while left and len(maps) < MAX_MAPS:
        counts = np.bincount([index for insert in left.values() for index in insert.slices])
        fullest = np.flatnonzero(counts == counts.max())
        index = int(fullest[len(fullest) // 2])
        shown = {number: left.pop(number).disc for number in list(left) if index in left[number].slices}
        faintest = min(shown, key=lambda number: abs(shown[number].contrast_hu))
        seen = phantom.responses[faintest - 1]["input"]
        half_window_hu = max(2 * abs(seen.contrast_hu), 40)
        axes = _map(scan, index, seen.inside_hu - seen.contrast_hu, half_window_hu)
        middle_mm = np.multiply(scan.shape[:0:-1], scan.pixel_mm[::-1]) / 2
        for number, disc in shown.items():
            place, reach_mm = (disc.column_mm, disc.row_mm), disc.radius_mm + disc.margin_mm / 4
            axes.add_patch(Circle(place, reach_mm, fill=False, color=MARK, linewidth=0.7))
            # Inserts mostly lie on a ring, so there is room outside it.
            angle = np.arctan2(*(place - middle_mm)[::-1])
            x_mm, y_mm = place + (reach_mm + middle_mm.max() / 15) * np.array([np.cos(angle), np.sin(angle)])
            axes.text(x_mm, y_mm, str(number), color=MARK, fontsize=9, ha="center", va="center")
        maps.append(_data_url(axes))
    if uniform := phantom.layout.uniform:
        index, squares = uniform[len(uniform) // 2], phantom.layout.squares
        level_hu = float(squares[0].cut(scan.read(index, index + 1)).mean())
        axes = _map(scan, index, level_hu, max(5 * phantom.noise_hu["input"], 40))
        for roi in squares:
            corner = np.multiply((roi.column - 0.5, roi.row - 0.5), scan.pixel_mm[::-1])
            sides = np.multiply(roi.size_px, scan.pixel_mm[::-1])
            axes.add_patch(Rectangle(tuple(corner), *sides, fill=False, color=MARK, linewidth=0.7))
        maps.append(_data_url(axes))
    return maps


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


def _map(scan: Scan, index: int, level_hu: float, half_window_hu: float) -> Axes:
    """An upright slice on axes in mm."""
    image = np.nan_to_num(scan.read(index, index + 1)[0], nan=-1000)
    (height_mm, width_mm), (row_mm, column_mm) = np.multiply(image.shape, scan.pixel_mm), scan.pixel_mm
    axes = Figure((3, 3.25), dpi=130).add_axes((0, 0, 1, 3 / 3.25))
    extent = (-column_mm / 2, width_mm - column_mm / 2, height_mm - row_mm / 2, -row_mm / 2)
    axes.imshow(image, "gray", vmin=level_hu - half_window_hu, vmax=level_hu + half_window_hu, extent=extent)
    for axis, flipped in zip((axes.yaxis, axes.xaxis), flips(scan), strict=True):
        axis.set_inverted(axis.get_inverted() != flipped)
    axes.set_title(
        f"Slice {index + 1}, window {level_hu:z.0f} ± {half_window_hu:.0f} HU", color=INK, fontsize=9, pad=4
    )
    axes.set_axis_off()
    return axes


def _plot_transfer(
    axes: Axes,
    name: str,
    frequency_per_mm: np.ndarray,
    modulation: np.ndarray,
    style: str = "-",
    label: str = "",
) -> None:
    # The input is drawn wide, so that it still shows where the result lies exactly on it.
    width = 3 if name == "input" else 1.5
    axes.plot(frequency_per_mm, modulation, style, color=COLOURS[name], label=label, linewidth=width)


def _chart(
    x_label: str,
    y_label: str,
    size_in: tuple[float, float] = (4.7, 2.6),
    place: tuple[float, float, float, float] = (0.14, 0.18, 0.82, 0.79),
) -> Axes:
    """Small enough that its text can be read on a phone."""
    axes = Figure(size_in).add_axes(place)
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
