"""Find where a phantom is uniform and where it has rods, knowing nothing of its make."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from monai_psl.evaluation.phantom.body import Body, grid_factor
from monai_psl.evaluation.phantom.discs import Disc, fit_disc, guess_discs
from monai_psl.evaluation.regions import Roi, rois_within
from monai_psl.io import Scan

SAMPLES = 7
# Discs are sought in the mean of this much of the scan, in which faint ones show.
WINDOW_MM, MAX_WINDOW_SLICES = 10.0, 16
# A rod is fitted in this many parts, so that a tilt of the phantom does not blur its edge.
PARTS = 3
# Contrast over ripple from which a fit is exact enough to follow a tilt, and to tell a rod from a cone.
CLEAR_CONTRAST = 15.0
# The same, from which a disc is machined rather than a vessel or a bone.
MACHINED_CONTRAST = 60.0
NOISE_REGION_PX = (64, 48, 32, 24)
MIN_NOISE_REGIONS = 4


@dataclass(frozen=True)
class Insert:
    """A rod: its disc in the mean of its slices, and in each run of them."""

    slices: range
    disc: Disc
    parts: dict[range, Disc]


@dataclass(frozen=True)
class Layout:
    """The longest run of uniform slices, its squares for the noise, and the inserts, strongest first."""

    uniform: range
    squares: list[Roi]
    inserts: list[Insert]


def find_layout(scan: Scan) -> Layout | None:
    """The layout of the phantom in a scan, or None if it shows none."""
    if not _shows_phantom(scan):
        return None
    sightings = [(window, disc) for window in _windows(scan) for disc in _discs_in(scan, window)]
    inserts = _follow(scan, sightings)
    layout = Layout(*_uniform_slices(scan, inserts), inserts)
    return layout if layout.uniform or layout.inserts else None


def each_slice(scan: Scan, indices: range) -> Iterator[np.ndarray]:
    for index in indices:
        yield scan.read(index, index + 1)[0]


def sum_parts(scan: Scan, rods: list[tuple[Disc, Iterable[range]]]) -> list[dict[range, np.ndarray]]:
    """Each disc's patch, summed over each of its runs of slices. Compressed files read best in one pass."""
    sums = [dict.fromkeys(parts, np.zeros(1)) for _, parts in rods]
    for index in sorted({index for parts in sums for part in parts for index in part}):
        image = scan.read(index, index + 1)[0]
        for (disc, _), parts in zip(rods, sums, strict=True):
            for part in (part for part in parts if index in part):
                parts[part] = parts[part] + image[disc.patch]
    return sums


def _shows_phantom(scan: Scan) -> bool:
    """Whether many slices have a machined body or, as in a model of a skull, some have a machined rod."""
    total = scan.shape[0]
    indices = sorted({(2 * part + 1) * total // (2 * SAMPLES) for part in range(SAMPLES)})
    bodies = {index: Body(scan.read(index, index + 1)[0]) for index in indices}
    shares = {index: share for index, body in bodies.items() if (share := body.one_material_share)}
    if 3 * sum(body.is_machined() for body in bodies.values()) > len(shares):
        return True
    length = _window_slices(scan)
    starts = {min(index, total - length) for index, share in shares.items() if share > 0.5}
    return any(
        abs(disc.contrast_hu) > MACHINED_CONTRAST * disc.ripple_hu and disc.radius_mm > 4 * disc.unit_mm
        for start in sorted(starts)[::2]
        for disc in _discs_in(scan, range(start, start + length))
    )


def _window_slices(scan: Scan) -> int:
    steps_mm = np.abs(np.diff(scan.positions_mm))
    step_mm = max(float(np.median(steps_mm)) if len(steps_mm) else 0.0, WINDOW_MM / MAX_WINDOW_SLICES)
    return min(max(round(WINDOW_MM / step_mm), 1), scan.shape[0])


def _windows(scan: Scan) -> list[range]:
    length = _window_slices(scan)
    last = scan.shape[0] - length
    return [range(start, start + length) for start in sorted({*range(0, last, (length + 1) // 2), last})]


def _discs_in(scan: Scan, window: range) -> list[Disc]:
    image = scan.read(window.start, window.stop).mean(axis=0)
    discs: list[Disc] = []
    for guess in guess_discs(image, scan.pixel_mm):
        if not any(disc.is_at(guess) for disc in discs):
            disc = fit_disc(guess, image[guess.patch], guess.patch)
            if disc and disc.is_round and disc.stands_out:
                discs.append(disc)
    return discs


def _follow(scan: Scan, sightings: list[tuple[range, Disc]]) -> list[Insert]:
    """Follow each disc through the slices for as long as it looks the same."""
    places: dict[Disc, list[range]] = {}
    for window, disc in sorted(sightings, key=lambda seen: seen[1].ripple_hu / abs(seen[1].contrast_hu)):
        places.setdefault(next((known for known in places if known.is_at(disc)), disc), []).append(window)
    if not places:
        return []
    looks_hu = np.array(
        [[_look(disc, image) for disc in places] for image in each_slice(scan, range(scan.shape[0]))]
    )
    rods = [
        (disc, run)
        for place, (disc, windows) in enumerate(places.items())
        for run in _longest([_steady_run(np.nan_to_num(looks_hu[:, place]), window) for window in windows])
    ]
    sums = sum_parts(scan, [(disc, _parts(run)) for disc, run in rods])
    inserts = [_fit_rod(disc, run, parts) for (disc, run), parts in zip(rods, sums, strict=True)]
    return sorted(filter(None, inserts), key=lambda insert: -abs(insert.disc.contrast_hu))


def _look(disc: Disc, image: np.ndarray) -> list[float]:
    """A disc's contrast and, at half the weight, the level and the unevenness of its surroundings."""
    middle, ring = disc.regions(image[disc.patch], disc.patch)
    return [middle.mean() - ring.mean(), ring.mean() / 2, ring.std() / 2]


def _steady_run(looks_hu: np.ndarray, window: range) -> range:
    """The slices around a window in which a disc looks alike. A rod's ends, in half a slice, do not."""
    contrast_hu = looks_hu[:, 0]
    scatter_hu = float(np.median(np.abs(np.diff(contrast_hu)))) if len(contrast_hu) > 4 else np.inf
    seen_hu = contrast_hu[window]
    strong = np.flatnonzero(np.abs(seen_hu) >= np.abs(seen_hu).max() / 2)
    seed = window.start + int(strong[np.argsort(np.abs(seen_hu[strong]))[len(strong) // 2]])
    run = range(seed, seed + 1)
    for _ in range(2):
        usual_hu = np.median(looks_hu[run], axis=0)
        tolerance_hu = np.clip(3 * scatter_hu, 0.03 * abs(usual_hu[0]), 0.5 * abs(usual_hu[0]))
        agreement = tolerance_hu - np.abs(looks_hu - usual_hu).max(axis=1)
        back, on = (int(np.cumsum(side).argmax()) for side in (agreement[seed::-1], agreement[seed:]))
        run = range(seed - back, seed + on + 1)
    return run


def _longest(runs: list[range]) -> list[range]:
    """Those that overlap no longer one and are not much shorter: another module, not a transition."""
    kept: list[range] = []
    for run in sorted(runs, key=len, reverse=True):
        if all(2 * len(run) > len(other) and not set(run) & set(other) for other in kept):
            kept.append(run)
    return kept


def _parts(run: range) -> list[range]:
    count = min(PARTS, len(run))
    return [run[len(run) * part // count : len(run) * (part + 1) // count] for part in range(count)]


def _fit_rod(guess: Disc, run: range, sums: dict[range, np.ndarray]) -> Insert | None:
    disc = fit_disc(guess, np.sum(list(sums.values()), axis=0) / len(run), guess.patch)
    if not (disc and disc.is_round and disc.stands_out):
        return None
    if abs(disc.contrast_hu) < CLEAR_CONTRAST * disc.ripple_hu:
        return Insert(run, disc, {run: disc})
    parts = {part: fit_disc(disc, total / len(part), guess.patch) or disc for part, total in sums.items()}
    taper_mm = np.ptp([part.radius_mm for part in parts.values()])
    return Insert(run, disc, parts) if taper_mm < disc.unit_mm / 2 else None


def _uniform_slices(scan: Scan, inserts: list[Insert]) -> tuple[range, list[Roi]]:
    longest = run = range(0)
    longest_core = shared_core = np.zeros((0, 0), bool)
    for index, image in enumerate(each_slice(scan, range(scan.shape[0]))):
        core = None if any(index in insert.slices for insert in inserts) else Body(image).uniform_core()
        if core is None:
            continue
        if run and run.stop == index and 2 * (shared_core & core).sum() > core.sum():
            run, shared_core = range(run.start, index + 1), shared_core & core
        else:
            run, shared_core = range(index, index + 1), core
        if len(run) > len(longest):
            longest, longest_core = run, shared_core
    factor = grid_factor(scan.shape[1:])
    squares = _squares(longest_core.repeat(factor, axis=0).repeat(factor, axis=1)) if longest else []
    return longest if squares else range(0), squares


def _squares(core: np.ndarray) -> list[Roi]:
    """The largest squares of which several fit, overlapping by half, or else the smallest."""
    for size_px in NOISE_REGION_PX:
        if len(squares := rois_within(core, size_px, size_px // 2)) >= MIN_NOISE_REGIONS:
            break
    return squares
