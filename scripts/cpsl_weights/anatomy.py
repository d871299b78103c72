"""Anatomy to train on: the open scans, cut and resampled at random, and phantoms."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_psl.io import find_scans
from monai_psl.noise import make_phantom, measure_noise, neighbour_indices
from monai_psl.noise.chance import Chance
from monai_psl.noise.phantom import Canvas

SLICES = 8
SIZE_PX = 256
_NOISIEST_TARGET_HU = 34.0
_LONGEST_COUNTED = 32  # slices; a long scan of one patient must not crowd out the others


@dataclass(frozen=True)
class Volume:
    """An open scan, as the network's estimate of it and the rest, which is mostly its own noise."""

    estimate: Tensor
    residual: Tensor
    pixel_mm: float
    step_mm: float
    noise_hu: float
    slice_correlation: float
    is_patient: bool
    is_cleaned: bool = False

    @property
    def hu(self) -> Tensor:
        return self.estimate + self.residual

    @property
    def positions_mm(self) -> np.ndarray:
        return self.step_mm * np.arange(len(self.estimate))

    @property
    def is_target(self) -> bool:
        """Whether it is quiet enough for its estimate to stand for the truth."""
        return self.is_patient and self.noise_hu < _NOISIEST_TARGET_HU

    @cached_property
    def share(self) -> float:
        """How often it is drawn: by its area of tissue, with an abdomen before a chest."""
        tissue = (self.estimate[:, ::8, ::8] > -300).sum((1, 2)).float().mean()
        return float(tissue) ** 1.2 * min(len(self.estimate), _LONGEST_COUNTED)


@dataclass(frozen=True)
class Anatomy:
    """`SLICES` slices, `SIZE_PX` square. `residual` is the real noise that came with them."""

    hu: Tensor
    residual: Tensor
    pixel_mm: float
    step_mm: float
    noise_hu: float = 0.0


def open_volumes(folder: Path) -> list[Volume]:
    volumes = []
    for scan in find_scans(folder).scans:
        hu = torch.from_numpy(scan.read())
        field = measure_noise(hu, scan.positions_mm)
        volumes.append(
            Volume(
                estimate=hu,
                residual=torch.zeros_like(hu),
                pixel_mm=scan.pixel_mm[0],
                step_mm=float(np.median(np.abs(np.diff(scan.positions_mm)))),
                noise_hu=field.level_hu,
                slice_correlation=field.slice_correlation,
                is_patient="phantom" not in str(scan.name),
            )
        )
    return volumes


@torch.no_grad()
def cleaned(volume: Volume, network: nn.Module) -> Volume:
    """The volume with a fresh estimate, by the network under training."""
    if not volume.is_target:
        return volume
    hu, estimates = volume.hu, []
    device = next(network.parameters()).device
    maps = measure_noise(hu, volume.positions_mm).maps().to(device)
    filled = hu.nan_to_num(-1000.0).to(device)
    for index, (slices, noise) in enumerate(
        zip(neighbour_indices(volume.positions_mm, 2), maps, strict=True)
    ):
        estimates.append(network(filled[None, slices], noise[None])[0, 0].cpu() + 0 * hu[index])
    estimate = torch.stack(estimates)
    return replace(volume, estimate=estimate, residual=hu - estimate, is_cleaned=True)


def cut_from(volume: Volume, chance: Chance) -> Anatomy:
    """Part of a volume, turned and rescaled, at one of the slice steps and thicknesses that it can give."""
    count = len(volume.estimate)
    widest = max(1, min(int(5.1 / volume.step_mm), count // SLICES))
    stride = 1 if chance(0.45) else chance.integer(1, widest)
    averaged = min(chance.integer(1, stride + chance(0.3)), count - stride * (SLICES - 1))
    span = stride * (SLICES - 1) + averaged
    tissue = functional.avg_pool1d((volume.estimate[:, ::8, ::8] > -300).sum((1, 2))[None].float(), span, 1)
    start = chance.pick(tissue[0].numpy() ** 2)
    parts = torch.stack([volume.estimate[start : start + span], volume.residual[start : start + span]])
    parts[0] += 1000
    parts = parts.nan_to_num_(0.0).unfold(1, averaged, stride).mean(-1)

    zoom = chance.log_uniform(0.55, 1.35) * (volume.pixel_mm / 0.78) ** 0.5
    angle = chance.normal(0.12) + math.pi * chance(0.5) if chance(0.6) else chance.uniform(0, 2 * math.pi)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    stretch = [chance.uniform(0.88, 1.14), chance.uniform(0.88, 1.14)]
    size = np.array([parts.shape[3], parts.shape[2]])
    body = (parts[0, 0, ::4, ::4] > 700).nonzero().flip(1).numpy() * 4
    centre = 0.7 * (2 * body[chance.integer(0, len(body) - 1)] / size - 1)
    theta = np.c_[rotation * stretch * (SIZE_PX / zoom / size)[:, None], centre]
    grid = functional.affine_grid(parts.new_tensor(theta)[None], [1, 1, SIZE_PX, SIZE_PX], False)
    parts = functional.grid_sample(parts.flatten(0, 1)[None], grid, "bicubic", align_corners=False)
    estimate, residual = parts.view(2, SLICES, SIZE_PX, SIZE_PX)
    independent = 1 + (averaged - 1) * (1 - volume.slice_correlation)
    noise_hu = volume.noise_hu / independent**0.5
    return Anatomy(estimate - 1000, residual, volume.pixel_mm / zoom, stride * volume.step_mm, noise_hu)


def phantom(region: str, chance: Chance) -> Anatomy:
    pixel_mm = chance.uniform(0.38, 0.6) if region == "head" else chance.uniform(0.5, 1.0)
    step_mm = chance.log_uniform(0.5, 5)
    thickness_mm = step_mm * (1 if chance(0.6) else chance.uniform(1, 2))
    if region == "inserts":
        hu = _cylinder_with_inserts(pixel_mm, step_mm, thickness_mm, chance)
    else:
        seed = chance.integer(1_000_000, 2**31 - 1)  # small seeds are left for tests and benchmarks
        geometry = {"pixel_mm": pixel_mm, "step_mm": step_mm, "thickness_mm": thickness_mm}
        hu = make_phantom(SLICES, SIZE_PX, seed=seed, region=region, **geometry)
    return Anatomy(hu, torch.zeros_like(hu), pixel_mm, step_mm)


def _cylinder_with_inserts(pixel_mm: float, step_mm: float, thickness_mm: float, chance: Chance) -> Tensor:
    """A quality-assurance phantom: truly uniform, with rods of any contrast."""
    air = torch.full((SLICES, SIZE_PX, SIZE_PX), -1000.0)
    canvas = Canvas(air, pixel_mm, step_mm, thickness_mm, chance.rng)
    radius_mm = SIZE_PX * pixel_mm * chance.uniform(0.38, 0.7)
    body = torch.full_like(air, chance.uniform(-20, 120))
    for _ in range(chance.integer(0, 24)):
        rod_mm = chance.log_uniform(1, 14)
        place_mm = chance.normal(radius_mm / 2.5), chance.normal(radius_mm / 2.5)
        length = (canvas.z - chance.normal(10)).abs() < chance.uniform(5, 40)
        contrast_hu = chance.log_uniform(5, 900) * chance.sign()
        body += contrast_hu * length * canvas.inside(canvas.depth_mm(*place_mm, rod_mm, rod_mm))
    return air.lerp(body.clamp(min=-1000), canvas.inside(canvas.depth_mm(0, 0, radius_mm, radius_mm)))
