"""A bank of filters, computed together."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from monai_psl.networks.base import check_size
from monai_psl.networks.hybrid.lines import LineFilters, Lines
from monai_psl.networks.hybrid.smoothing import Blur, Median3x3, check_width, extend

GUIDES: dict[str, Callable[[], nn.Module]] = {
    "image": nn.Identity,
    "median": Median3x3,
    "blur": partial(Blur, 0.8),
    "wide_blur": partial(Blur, 1.6),
}


@dataclass(frozen=True)
class Bilateral:
    """One bilateral filter, on a round window of radius 2 × `sigma_px`.

    Args:
        sigma_px: the spatial Gaussian's width, σs.
        sigma_range: the range Gaussian's width, σr, in the image's values or in the bank's `unit`.
        guide: the version of the image whose differences set the range weights; a key of `GUIDES`.
    """

    sigma_px: float
    sigma_range: float
    guide: str = "image"

    def __post_init__(self) -> None:
        check_width("sigma_px", self.sigma_px)
        if not 1e-6 <= self.sigma_range <= 1e9:
            raise ValueError(f"sigma_range must be from 1e-6 to 1e9, not {self.sigma_range!r}")
        if self.guide not in GUIDES:
            raise ValueError(f"guide must be one of {', '.join(GUIDES)}, not {self.guide!r}")

    @property
    def name(self) -> str:
        return f"bilateral σs={self.sigma_px:g} σr={self.sigma_range:g} on {self.guide}"

    @property
    def radius_px(self) -> int:
        return math.ceil(2 * self.sigma_px)


BilateralSettings = Bilateral | Mapping[str, Any]
LineSettings = Lines | Mapping[str, Any]


def bilateral_filters(
    image: Tensor,
    guide: Tensor,
    unit: Tensor,
    radii_px: list[int],
    sigmas_px: list[float],
    sigmas_range: list[float],
) -> Tensor:
    """The definition, for CUDA, gradients and export: [B,1,H,W] to one channel for each filter.

    out(p) = Σ w·image(q) / Σ w, with w = exp(−|p − q|² / 2σs² − (guide(p) − guide(q))² / 2(σr·unit(p))²).
    """
    height, outputs = image.size(2), []
    for radius, sigma_px, sigma_range in zip(radii_px, sigmas_px, sigmas_range):  # noqa: B905 (TorchScript)
        size = 2 * radius + 1
        images, guides = _along_rows(image, radius), _along_rows(guide, radius)
        centre, width = guide.unsqueeze(4), (sigma_range * unit).unsqueeze(4)
        offsets2 = torch.arange(-radius, radius + 1, dtype=image.dtype, device=image.device).square()
        total, weight = torch.zeros_like(image), torch.zeros_like(image)
        for row in range(size):  # One row of the window at a time, to bound the memory.
            distance2 = offsets2 + (row - radius) ** 2
            spatial = torch.exp(-0.5 * distance2 / sigma_px**2) * (distance2 <= radius**2)
            weights = spatial * torch.exp(-0.5 * ((guides.narrow(2, row, height) - centre) / width).square())
            total = total + (weights * images.narrow(2, row, height)).sum(4)
            weight = weight + weights.sum(4)
        outputs.append(total / weight)
    return torch.cat(outputs, 1)


def _along_rows(image: Tensor, radius: int) -> Tensor:
    """Each pixel's neighbours in its row, on a new last axis. `unfold` would fix an exported graph's size."""
    padded, width = extend(image, radius), image.size(3)
    return torch.stack([padded.narrow(3, shift, width) for shift in range(2 * radius + 1)], 4)


class _SharedGuide(nn.Module):
    """Filters with one guide, which share each neighbour's difference."""

    def __init__(self, filters: Sequence[Bilateral]) -> None:
        super().__init__()
        self.guide = GUIDES[filters[0].guide]()
        self.radii_px = [each.radius_px for each in filters]
        self.sigmas_px = [float(each.sigma_px) for each in filters]
        self.sigmas_range = [float(each.sigma_range) for each in filters]

    def forward(self, image: Tensor, unit: Tensor) -> Tensor:
        guide = self.guide(image)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a block only on this test alone)
            if _kernel_applies(image, unit):
                return self._run_kernel(image, guide, unit)
        return bilateral_filters(image, guide, unit, self.radii_px, self.sigmas_px, self.sigmas_range)

    def _run_kernel(self, image: Tensor, guide: Tensor, unit: Tensor) -> Tensor:
        from monai_psl.networks.hybrid.bank_kernel import run_kernel

        pad = max(self.radii_px)
        planes = [
            each[:, 0].detach().contiguous().numpy()
            for each in (extend(image, pad), extend(guide, pad), unit)
        ]
        settings = self.radii_px, self.sigmas_px, self.sigmas_range
        return torch.from_numpy(
            run_kernel(planes[0], planes[1], planes[2], *settings, torch.get_num_threads())
        )


def is_recording() -> bool:
    """Whether this call is being turned into a graph, which can hold only PyTorch's own operations."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def _kernel_applies(image: Tensor, unit: Tensor) -> bool:
    differentiated = torch.is_grad_enabled() and (image.requires_grad or unit.requires_grad)
    return (
        not (is_recording() or differentiated) and image.is_cpu and image.dtype == unit.dtype == torch.float32
    )


class FilterBank(nn.Module):
    """Run many filters on an image: [B,1,H,W] to [B,len(names),H,W], in the order given.

    Args:
        bilaterals: each a `Bilateral`, or a mapping of its fields as a config gives it. Consecutive ones
            with the same guide are computed together.
        lines: each a `Lines`, or a mapping of its fields.
        extra: any other modules that map [B,1,H,W] to [B,1,H,W].

    Example:
        >>> bank = FilterBank([Bilateral(2, 30), {"sigma_px": 3, "sigma_range": 10, "guide": "median"}])
        >>> bank(torch.rand(1, 1, 64, 64)).shape
        torch.Size([1, 2, 64, 64])
    """

    def __init__(
        self,
        bilaterals: Sequence[BilateralSettings],
        lines: Sequence[LineSettings] = (),
        extra: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        filters = [_parse(Bilateral, each) for each in bilaterals]
        fans = [_parse(Lines, each) for each in lines]
        self.names = [each.name for each in filters] + [name for fan in fans for name in fan.names]
        self.names += [type(each).__name__ for each in extra]
        check_size("the number of filters", len(self.names), 64)
        self.groups = nn.ModuleList(_SharedGuide(list(run)) for _, run in groupby(filters, lambda f: f.guide))
        self.others = nn.ModuleList([LineFilters(fans), *extra] if fans else extra)

    def forward(self, image: Tensor, unit: Tensor | None = None) -> Tensor:
        """`unit` [B,1,H,W], positive, multiplies every σr pixel by pixel: the local noise level, say."""
        return torch.cat(self.in_groups(image, unit), 1)

    def in_groups(self, image: Tensor, unit: Tensor | None = None) -> list[Tensor]:
        """The same channels, before they are copied into one tensor."""
        if image.dim() != 4 or image.size(1) != 1:
            raise ValueError(f"The filters take [batch, 1, rows, columns], not {list(image.shape)}.")
        scale = torch.ones_like(image) if unit is None else unit.expand_as(image)
        outputs: list[Tensor] = []
        for group in self.groups:
            outputs.append(group(image, scale))
        for other in self.others:
            outputs.append(other(image))
        return outputs


def _parse[Settings: (Bilateral, Lines)](
    kind: type[Settings], entry: Settings | Mapping[str, Any]
) -> Settings:
    if isinstance(entry, kind):
        return entry
    try:
        return kind(**entry)  # type: ignore[arg-type]
    except TypeError as error:
        wanted = ", ".join(field.name for field in fields(kind))
        raise ValueError(f"{entry!r} is no {kind.__name__} filter, which is a mapping of {wanted}") from error
