"""Turn a scan's measures into plain words. docs/evaluation.md gives each limit."""

import math
from dataclasses import dataclass
from typing import Literal

from monai_psl.evaluation.tallies import Summary, ratio

Level = Literal["problem", "note", "good"]

MIN_NOISE_REDUCTION = 0.05
CLEAR_NOISE_REDUCTION = 0.15
NOISE_FREE_HU = 0.5
MAX_SHIFT_HU = 2.0
MAX_TEXTURE_SHIFT = 0.25
# An edge's imprint on the difference image, in units of the input's noise. What noise is left helps to
# place soft-tissue edges, so there even a faithful result leaves up to about 0.25.
MAX_IMPRINT = {"high_contrast": 0.25, "soft_tissue": 0.4}
# All change at strong edges, in the same units. Removing noise alone gives at most about 1.
MAX_EDGE_CHANGE = 1.5
# On a scan with little noise, a change that is a tiny share of the edge's contrast shows but does no harm.
HARMLESS_IMPRINT, HARMLESS_CHANGE = 0.01, 0.03
# Denoising is patchy if the tiles that lose least grain lose under half as much as those that lose most,
MIN_EVENNESS = 0.5
# unless that makes the grain no less even than it was, as bringing a scan to one noise level does.
MAX_SPREAD_GROWTH = 1.1
# A phantom's insert may lose this much of its contrast, beyond what noise explains, and of its sharpness.
# A fitted transfer function is less exact, and gets twice the latter.
MAX_CONTRAST_LOSS, MAX_SHARPNESS_LOSS = 0.1, 0.1
# In units of the input's noise.
MAX_FILL_CHANGE = 3.0
EDGE_NAMES = {"high_contrast": "strong edges (skin, bone, lung)", "soft_tissue": "soft-tissue edges"}


@dataclass(frozen=True)
class Verdict:
    code: str
    level: Level
    headline: str
    detail: str


def judge(summary: Summary) -> list[Verdict]:
    """The verdicts on one scan, problems first."""
    checks = [_lost_pixels, _fill, _noise, _evenness, _anatomy, _shift, _inserts, _reference, _texture]
    if summary["change_rms_hu"] == 0:
        checks = [_lost_pixels if summary["lost_pixels"] else _noise]
    verdicts = [verdict for check in checks if (verdict := check(summary))]
    return sorted(verdicts, key=lambda verdict: verdict.level != "problem")


def _lost_pixels(summary: Summary) -> Verdict | None:
    if not summary["lost_pixels"]:
        return None
    detail = f"{summary['lost_pixels']:,} pixels of the input are padding or not a number in the result."
    return Verdict("pixels_lost", "problem", "Pixels were lost", detail)


def _noise(summary: Summary) -> Verdict:
    before, after = summary["noise_hu"]["input"], summary["noise_hu"]["denoised"]
    reduction = summary["noise_reduction"]
    if summary["change_rms_hu"] == 0:
        detail = "The result has the same pixels as the input."
        # An image without noise is mostly constant, so it has no region to measure.
        if before < NOISE_FREE_HU or (math.isnan(before) and summary["fill"]["pixels"]):
            return Verdict("nothing_removed", "note", "Nothing was removed", f"{detail} No noise was found.")
        return Verdict("nothing_removed", "problem", "Nothing was removed", detail)
    if math.isnan(before):
        detail = "The scan has no flat soft tissue. Name a flat region with --flat."
        return Verdict("noise_unmeasured", "note", "Noise could not be measured", detail)
    detail = f"In the median slice, noise in flat regions went from {before:.1f} to {after:.1f} HU."
    if max(before, after) < NOISE_FREE_HU:
        return Verdict("no_noise", "note", "The input had no noise to remove", detail)
    if after > before * (1 + MIN_NOISE_REDUCTION):
        detail += " Check that the input was given first and the denoised scan second."
        return Verdict("noise_added", "problem", "Noise was added", detail)
    if reduction < MIN_NOISE_REDUCTION:
        return Verdict("nothing_removed", "problem", "Almost nothing was removed", detail)
    if summary["noise_measured_in"] == "other tissue":
        detail += " The scan has too little flat soft tissue, so this is estimated from its finest detail."
        return Verdict("noise_approximate", "note", f"Noise fell by about {reduction:.0%}", detail)
    if reduction < CLEAR_NOISE_REDUCTION:
        return Verdict("little_removed", "note", f"Noise fell by only {reduction:.0%}", detail)
    return Verdict("noise_removed", "good", f"Noise fell by {reduction:.0%}", detail)


def _evenness(summary: Summary) -> Verdict | None:
    evenness = summary["evenness"]
    if not evenness:
        detail = "The scan has too little flat soft tissue or fat with noise in it."
        return Verdict("evenness_unchecked", "note", "Evenness could not be checked", detail)
    least, most, spread = evenness["least_removed"], evenness["most_removed"], evenness["grain_spread"]
    if most < CLEAR_NOISE_REDUCTION:
        return None
    detail = (
        f"Nine in ten tiles of flat tissue lost between {least:z.0%} and {most:.0%} of their fine grain, "
        f"and the median tile {evenness['median_removed']:z.0%}."
    )
    if least >= MIN_EVENNESS * most:
        return Verdict("even", "good", "Denoising is even", detail)
    if spread["denoised"] <= MAX_SPREAD_GROWTH * spread["input"]:
        return Verdict("even", "good", "The noise that is left is as even as the input's", detail)
    return Verdict(
        "patchy", "problem", "Denoising is patchy", f"{detail} A smoothed patch can mimic disease."
    )


def _inserts(summary: Summary) -> Verdict | None:
    inserts = summary["phantom"]["inserts"] if summary.get("phantom") else []
    if not inserts:
        return None
    for insert in inserts:
        before, after = (abs(insert["contrast_hu"][name]) for name in ("input", "denoised"))
        if before - after > max(MAX_CONTRAST_LOSS * before, 2 * insert["ripple_hu"]):
            detail = f"That of insert {insert['number']} went from {before:.1f} to {after:.1f} HU."
            return Verdict("insert_faded", "problem", "An insert lost contrast", detail)
    kept = [(ratio(*map(one["ttf50_per_mm"].get, ("denoised", "input"))), one) for one in inserts]
    kept = [(share, insert) for share, insert in kept if math.isfinite(share)]
    if not kept:
        detail = "None is clear enough to give its sharpness."
        return Verdict("inserts_kept", "good", "The inserts kept their contrast", detail)
    blurred = [
        (share, one) for share, one in kept if share < 1 - MAX_SHARPNESS_LOSS * (1 + one["ttf_fitted"])
    ]
    share, insert = min(blurred or kept, key=lambda entry: entry[0])
    which = f"Insert {insert['number']}, of {insert['contrast_hu']['input']:+.0f} HU,"
    if blurred:
        return Verdict(
            "insert_blurred",
            "note",
            "An insert's edge is softer",
            f"{which} keeps {share:.0%} of its sharpness.",
        )
    detail = f"{which} keeps the least of its sharpness: {share:.0%}."
    return Verdict("inserts_kept", "good", "The inserts kept their contrast and sharpness", detail)


def _fill(summary: Summary) -> Verdict | None:
    fill, noise_hu = summary["fill"], summary["noise_hu"]["input"]
    if not fill["changed_pixels"]:
        return None
    detail = (
        f"{fill['changed_pixels']:,} pixels that hold no measurement, as outside a mask, changed by up to "
        f"{fill['max_change_hu']:.0f} HU."
    )
    level: Level = "note" if fill["max_change_hu"] <= MAX_FILL_CHANGE * noise_hu else "problem"
    return Verdict("fill_changed", level, "A constant fill was changed", detail)


def _anatomy(summary: Summary) -> Verdict:
    measured = {name: edges for name, edges in summary["edges"].items() if edges}
    noise_hu = summary["noise_hu"]["input"]
    if not measured or math.isnan(noise_hu):
        detail = "That needs clean edges and a flat region. Look for outlines in the difference image."
        return Verdict("anatomy_unchecked", "note", "Loss of anatomy could not be checked", detail)
    noise_hu = max(noise_hu, NOISE_FREE_HU)
    leaked = "Anatomy has leaked into the difference"
    for name, edges in measured.items():
        if _outline_shows(edges, MAX_IMPRINT[name] * noise_hu):
            detail = (
                f"The outline of {EDGE_NAMES[name]} shows in the difference: ±{edges['imprint_hu']:.0f} HU, "
                f"where the noise is {noise_hu:.0f} HU.{_sharpness(edges)}"
            )
            return Verdict("anatomy_leaked", "problem", leaked, detail)
    name, edges = next(iter(measured.items()))
    limit_hu = max(MAX_EDGE_CHANGE * noise_hu, HARMLESS_CHANGE * edges["contrast_hu"])
    if edges["change_rms_hu"] > limit_hu:
        detail = (
            f"Pixels at {EDGE_NAMES[name]} changed by {edges['change_rms_hu']:.0f} HU, too much for "
            f"noise of {noise_hu:.0f} HU. Slices may have been mixed, or the image moved."
        )
        return Verdict("anatomy_leaked", "problem", leaked, detail)
    detail = (
        f"The imprint of {EDGE_NAMES[name]} on the difference is only ±{edges['imprint_hu']:.1f} HU, "
        f"on steps of {edges['contrast_hu']:.0f} HU.{_sharpness(edges)}"
    )
    return Verdict("anatomy_kept", "good", "Edges were kept", detail)


def _outline_shows(edges: Summary, limit_hu: float) -> bool:
    """Whether the imprint is large for the noise, large for the edge, and much of all that changed there."""
    limits_hu = (limit_hu, HARMLESS_IMPRINT * edges["contrast_hu"], edges["change_rms_hu"] / 2)
    return bool(edges["imprint_hu"] > max(limits_hu))


def _sharpness(edges: Summary) -> str:
    return "" if math.isnan(edges["epr"]) else f" They keep {edges['epr']:.0%} of their sharpness."


def _shift(summary: Summary) -> Verdict | None:
    shifts = {name: shift for name, shift in summary["shift_hu"].items() if name in ("soft tissue", "fat")}
    if not shifts:
        return None
    detail = (
        "The mean changed by " + " and ".join(f"{hu:+z.1f} HU in {name}" for name, hu in shifts.items()) + "."
    )
    if max(map(abs, shifts.values())) > MAX_SHIFT_HU:
        return Verdict("hu_shifted", "problem", "CT numbers have shifted", detail)
    return Verdict("hu_kept", "good", "CT numbers were kept", detail)


def _reference(summary: Summary) -> Verdict | None:
    if "rmse_hu" not in summary:
        return None
    detail = (
        f"The root mean square error went from {summary['input_rmse_hu']:.1f} to {summary['rmse_hu']:.1f} HU."
    )
    if summary["isnr_db"] > 0:
        return Verdict("closer_to_reference", "good", "The result is closer to the reference", detail)
    return Verdict("no_closer_to_reference", "problem", "The result is no closer to the reference", detail)


def _texture(summary: Summary) -> Verdict | None:
    frequency = summary["nps_mean_frequency_per_mm"]
    shift = 1 - ratio(frequency["denoised"], frequency["input"])
    if not (shift > MAX_TEXTURE_SHIFT and summary["noise_hu"]["input"] >= NOISE_FREE_HU):
        return None
    detail = f"Its mean frequency fell by {shift:.0%}. A lower level keeps more of the familiar grain."
    return Verdict("texture_coarser", "note", "The noise that is left is coarser", detail)
