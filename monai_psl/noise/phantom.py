"""Random phantoms that look like anatomy: organs, vessels, bone, lung, gas and faint lesions."""

import math

import numpy as np
import torch
from torch import Tensor

REGIONS = ("abdomen", "chest", "head")
_WAVES = 40


class Canvas:
    """A run of slices on which shapes are drawn in millimetres, with partial volume at their edges.

    A shape is a mask from 0 to 1. The random ones are level sets of smooth random fields.
    """

    def __init__(
        self, like: Tensor, pixel_mm: float, step_mm: float, thickness_mm: float, rng: np.random.Generator
    ) -> None:
        self.rng, self.pixel_mm, self.thickness_mm = rng, pixel_mm, thickness_mm
        z, y, x = (torch.arange(count, device=like.device) - (count - 1) / 2 for count in like.shape)
        self.z, self.y, self.x = z[:, None, None] * step_mm, y[:, None] * pixel_mm, x * pixel_mm

    def field(self, scale_mm: float, stretch_z: float = 1.5) -> tuple[Tensor, Tensor]:
        """A field of unit variance that changes by about 1 over `scale_mm`, and its spread in a voxel."""
        waves = self.rng.normal(size=(3, _WAVES)) * self.rng.uniform(0.6, 1.3, (3, 1)) / scale_mm
        along_z, along_y, along_x = self.x.new_tensor(waves)
        along_z = along_z / stretch_z
        phase = (
            self.z * along_z + self.y * along_y + self.x.new_tensor(self.rng.uniform(0, 2 * math.pi, _WAVES))
        )
        columns = along_x[:, None] * self.x
        basis = torch.cat([columns.cos(), -columns.sin()]) * math.sqrt(2 / _WAVES)
        value = torch.cat([phase.cos(), phase.sin()], 2) @ basis
        slope_z = torch.cat([-phase.sin() * along_z, phase.cos() * along_z], 2) @ basis
        return value, 0.3 * (
            slope_z.square() * self.thickness_mm**2 + 2 * (self.pixel_mm / scale_mm) ** 2
        ).sqrt()

    def blobs(self, scale_mm: float, threshold: float, stretch_z: float = 1.5) -> Tensor:
        value, blur = self.field(scale_mm, stretch_z)
        return torch.special.ndtr((value - threshold) / blur)

    def sheets(self, scale_mm: float, width_mm: float) -> Tensor:
        value, blur = self.field(scale_mm, stretch_z=2.5)
        half = width_mm / scale_mm / 2
        return torch.special.ndtr((value + half) / blur) - torch.special.ndtr((value - half) / blur)

    def vessels(self, scale_mm: float, radius_mm: float) -> Tensor:
        (one, one_blur), (other, other_blur) = self.field(scale_mm), self.field(scale_mm)
        blur, radius = (one_blur + other_blur) / 2, radius_mm / scale_mm
        return torch.special.ndtr((radius - torch.hypot(one, other)) / blur) * (radius / blur).clamp(max=1)

    def depth_mm(self, x_mm: float, y_mm: float, width_mm: float, height_mm: float) -> Tensor:
        """Roughly the distance inside an ellipse with these half-axes."""
        return (1 - torch.hypot((self.x - x_mm) / width_mm, (self.y - y_mm) / height_mm)) * min(
            width_mm, height_mm
        )

    def inside(self, depth_mm: Tensor) -> Tensor:
        return torch.special.ndtr(depth_mm / (0.4 * self.pixel_mm))

    def lesions(self, count: int, contrast_hu: float) -> Tensor:
        """Spheres, 3 to 14 mm across, whose contrasts have a standard deviation of `contrast_hu`."""
        total = self.x.new_zeros(len(self.z), len(self.y), len(self.x))
        reach = self.x.new_tensor([float(self.z.max()) + 3, float(self.y.max()), float(self.x.max())])
        places = self.x.new_tensor(self.rng.uniform(-1, 1, (count, 3))) * reach
        sizes = self.x.new_tensor(
            np.stack([self.rng.uniform(1.5, 7, count), self.rng.normal(0, contrast_hu, count)], 1)
        )
        for place, size in zip(places.split(8), sizes.split(8), strict=True):
            (z, y, x), (radius, contrast) = place.T[..., None, None, None], size.T[..., None, None, None]
            half_chord = (radius**2 - (self.y - y) ** 2 - (self.x - x) ** 2).clamp(min=0).sqrt()
            top = torch.minimum(self.z + self.thickness_mm / 2 - z, half_chord)
            bottom = torch.maximum(self.z - self.thickness_mm / 2 - z, -half_chord)
            total += (contrast * (top - bottom).clamp(min=0)).sum(0) / self.thickness_mm
        return total


@torch.no_grad()
def make_phantom(
    slices: int,
    size: int,
    *,
    seed: int = 0,
    pixel_mm: float = 0.75,
    step_mm: float = 2.0,
    thickness_mm: float | None = None,
    region: str = "abdomen",
    device: torch.device | str = "cpu",
) -> Tensor:
    """A noise-free phantom in HU, [slices, size, size], whose body fills most of the image.

    Args:
        thickness_mm: the slices' thickness; the step by default, up to 5 mm.
        region: one of `REGIONS`.
    """
    if region not in REGIONS:
        raise ValueError(f"There is no region {region!r}. Choose from {', '.join(REGIONS)}.")
    rng = np.random.default_rng(seed)
    air = torch.full((slices, size, size), -1000.0, device=device)
    canvas = Canvas(air, pixel_mm, step_mm, thickness_mm or min(step_mm, 5.0), rng)
    half_mm = size * pixel_mm / 2
    width_mm, height_mm = half_mm * rng.uniform(0.8, 0.95), half_mm * rng.uniform(0.55, 0.75)
    axes_mm = (height_mm, width_mm) if region == "head" else (width_mm, height_mm)
    depth_mm = canvas.depth_mm(0, 0, *axes_mm) + 0.02 * half_mm * canvas.field(half_mm / 3, 3)[0]
    body = (
        _head(canvas, depth_mm) if region == "head" else _trunk(canvas, depth_mm, width_mm, height_mm, region)
    )
    body = body + canvas.lesions(round((half_mm / 30) ** 2 * (1 + slices * step_mm / 12)), 30)
    return air.lerp(body, canvas.inside(depth_mm))


def _paint(image: Tensor, value_hu: Tensor | float, mask: Tensor) -> Tensor:
    return image + (value_hu - image) * mask


def _bone(canvas: Canvas, image: Tensor, depth_mm: Tensor) -> Tensor:
    uniform = canvas.rng.uniform
    image = _paint(image, uniform(500, 1300), canvas.inside(depth_mm))
    marrow = uniform(100, 300) + uniform(15, 60) * canvas.field(uniform(1.2, 2.5))[0]
    return _paint(image, marrow, canvas.inside(depth_mm - uniform(1, 2.5)))


def _head(canvas: Canvas, depth_mm: Tensor) -> Tensor:
    uniform = canvas.rng.uniform
    brain = 28 + uniform(7, 14) * canvas.blobs(7, 0, 1)
    brain = _paint(brain, 6, (canvas.sheets(10, 1.5) * canvas.blobs(15, 0.3)).maximum(canvas.blobs(18, 1.6)))
    brain = _paint(brain, uniform(50, 300), canvas.vessels(25, 0.9))
    scalp = _paint(brain, -70, canvas.inside(5 - depth_mm) * canvas.inside(depth_mm - 1.5))
    return _bone(canvas, scalp, uniform(3, 4.5) - (depth_mm - 9).abs() + 0.6 * canvas.field(8)[0])


def _trunk(canvas: Canvas, depth_mm: Tensor, width_mm: float, height_mm: float, region: str) -> Tensor:
    uniform = canvas.rng.uniform
    fat = uniform(-115, -85) + uniform(40, 120) * canvas.sheets(14, 0.8) * canvas.blobs(10, 0.5)
    fat = _paint(fat, uniform(40, 160), canvas.vessels(uniform(10, 18), uniform(0.7, 1.5)))
    muscle = _paint(
        uniform(40, 65) + 3 * canvas.field(5)[0], -80, canvas.sheets(12, 1.2) * canvas.blobs(12, 0)
    )
    wall_mm = depth_mm - height_mm * (uniform(0.06, 0.2) + 0.02 * canvas.field(25, 3)[0])
    cavity_mm = wall_mm - height_mm * (uniform(0.1, 0.18) + 0.025 * canvas.field(15, 3)[0])

    gut, blur = canvas.field(uniform(8, 14))
    organs = _paint(fat, uniform(40, 130), torch.special.ndtr((gut - 0.6) / blur))
    content = _paint(uniform(0, 40) + 0 * gut, -950, canvas.blobs(uniform(3, 12), uniform(0.3, 1.5)))
    organs = _paint(organs, content, torch.special.ndtr((gut - uniform(0.9, 1.3)) / blur))
    for scale_mm, threshold, density_hu in ((20, 1.2, uniform(30, 220)), (50, 0.3, uniform(50, 130))):
        organ = density_hu + uniform(0, 3) * canvas.field(uniform(4, 10))[0]
        for vessel_scale_mm, radius_mm in ((30, uniform(2, 4)), (14, uniform(0.8, 1.5))):
            organ = organ + uniform(-30, 100) * canvas.vessels(vessel_scale_mm, radius_mm)
        organs = _paint(organs, organ, canvas.blobs(scale_mm, threshold))
    if region == "chest":
        lung = uniform(-900, -780) + uniform(5, 25) * canvas.field(2.5)[0]
        for scale_mm, radius_mm in ((20, 1.8), (9, 0.8), (5, 0.4)):
            lung = _paint(lung, 40, canvas.vessels(scale_mm, radius_mm))
        organs = _paint(
            organs, lung, canvas.inside(canvas.x.abs() - width_mm * (0.2 + 0.06 * canvas.field(30)[0]))
        )

    trunk = _paint(fat, muscle, canvas.inside(wall_mm).maximum(canvas.inside(1.5 - depth_mm)))
    trunk = _paint(trunk, organs, canvas.inside(cavity_mm))
    aorta_mm = canvas.depth_mm(0.08 * width_mm, 0.08 * height_mm, 0.09 * height_mm, 0.09 * height_mm)
    trunk = _paint(trunk, uniform(45, 350), canvas.inside(aorta_mm))
    spine_mm = canvas.depth_mm(0, 0.4 * height_mm, 0.18 * height_mm, 0.15 * height_mm) + canvas.field(8)[0]
    ribs_mm = torch.minimum(
        0.035 * height_mm - (cavity_mm + 0.04 * height_mm).abs(), 8 * canvas.field(12)[0] - 3
    )
    return _bone(canvas, trunk, torch.maximum(spine_mm, ribs_mm))
