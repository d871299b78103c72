"""A labelled picture of what a set of weights does to a held-out slice."""

from typing import Any

from monai_psl.engines import GainEvaluator

_SIDE_PX = 384
_WINDOW_HU, _WINDOW_GREY = (-160, 240), (0, 255)


def draw_preview(evaluator: GainEvaluator, title: str) -> Any:
    """A matplotlib figure of the input, the estimate and their difference."""
    from matplotlib.figure import Figure

    batch = evaluator.slices[len(evaluator.slices) // 2]
    image, noise = batch["image"], batch.get("noise")
    middle = tuple(slice(max(0, (side - _SIDE_PX) // 2), (side + _SIDE_PX) // 2) for side in image.shape[2:])
    noisy = image[0, image.shape[1] // 2][middle].cpu()
    estimate = evaluator.predict(batch)[0, 0][middle].cpu()
    (low, high), unit = (_WINDOW_GREY, "") if noise is None else (_WINDOW_HU, " HU")
    reach = (high - low) // 4
    panels = (
        ("Input", noisy, low, high),
        ("Strength 1", estimate, low, high),
        ("Removed", noisy - estimate, -reach, reach),
    )
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    figure.suptitle(title)
    for axes, (name, pixels, black, white) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.imshow(pixels, cmap="gray", vmin=black, vmax=white)
        axes.set_title(f"{name}, {black} to {white}{unit}")
        axes.set_axis_off()
    return figure
