"""Order a series' frames into stacks: parallel slices, each position once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from monai_psl.io.dicom.instance import Frame

Stack = list[tuple[float, Frame]]
"""Frames with their positions along the normal, ascending."""

_SAME_PLANE = 2e-3


def normal(frame: Frame) -> np.ndarray:
    if not frame.orientation:
        return np.array([0.0, 0.0, 1.0])
    direction = np.cross(frame.orientation[:3], frame.orientation[3:])
    return direction / np.linalg.norm(direction)


def split_stacks(frames: Sequence[Frame]) -> list[Stack]:
    ordered = sorted(frames, key=lambda frame: (frame.number or 0, frame.time, frame.index))
    volumes: dict[object, list[Frame]] = defaultdict(list)
    for frame in ordered:  # with no positions, a file of many frames is a volume by itself
        is_alone = frame.instance.frame_count > 1 and not frame.position
        volumes[frame.instance.source if is_alone else None].append(frame)
    groups = [parallel for volume in volumes.values() for parallel in parallel_groups(volume)]
    return [stack for parallel in groups for stack in _split_phases(_place(parallel))]


def parallel_groups(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Frames with the same orientation and pixel size, up to rounding."""
    groups: dict[tuple[float, ...], list[Frame]] = {}
    for frame in frames:
        plane = (*frame.pixel_mm, *frame.orientation)
        if plane not in groups:
            alike = (
                other
                for other in groups
                if len(other) == len(plane)
                and all(abs(a - b) < _SAME_PLANE for a, b in zip(other, plane, strict=True))
            )
            plane = next(alike, plane)
        groups.setdefault(plane, []).append(frame)
    return list(groups.values())


def _place(frames: list[Frame]) -> Stack:
    if all(frame.position for frame in frames):
        positions_mm = np.array([frame.position for frame in frames]) @ normal(frames[0])
    else:
        positions_mm = np.arange(len(frames)) * frames[0].step_mm
    return list(zip(positions_mm.tolist(), frames, strict=True))


def _tolerance_mm(placed: Stack) -> float:
    """How near two slices are when they are at one position. Micro-CT has finer steps and pixels."""
    return min(0.05, 0.1 * placed[0][1].pixel_mm[0])


def _layers(placed: Stack) -> list[Stack]:
    """The first frame at each position, then the second, and so on."""
    by_position = sorted(range(len(placed)), key=lambda index: placed[index][0])
    places: list[list[int]] = []
    tolerance_mm = _tolerance_mm(placed)
    for index in by_position:
        if not places or placed[index][0] - placed[places[-1][-1]][0] > tolerance_mm:
            places.append([])
        places[-1].append(index)
    layers: dict[int, Stack] = defaultdict(list)
    for place in places:
        for layer, index in enumerate(sorted(place)):
            layers[layer].append(placed[index])
    return list(layers.values())


def _split_phases(placed: Stack) -> list[Stack]:
    """Split by the first attribute that marks passes over one range; failing that, by order of arrival."""
    layers, tolerance_mm = _layers(placed), _tolerance_mm(placed)
    for attribute in range(len(placed[0][1].phase)):
        groups: dict[bytes, Stack] = defaultdict(list)
        for entry in placed:
            groups[entry[1].phase[attribute]].append(entry)
        split = [_layers(group) for group in groups.values()] if len(groups) > 1 else []
        if split and all(len(group) == 1 for group in split):
            stacks = [group[0] for group in split]
            # A step-and-shoot scan numbers each rotation, but those follow on and do not overlap.
            overlap_mm = min(stack[-1][0] for stack in stacks) - max(stack[0][0] for stack in stacks)
            if overlap_mm > tolerance_mm or (len(stacks) == len(layers) and overlap_mm > -tolerance_mm):
                return stacks
    return layers
