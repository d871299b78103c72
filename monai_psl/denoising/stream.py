"""One scan, slab by slab: every interface and every method denoises through here."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monai_psl.denoising.allocator import keep_freed_memory
from monai_psl.denoising.blend import Blend
from monai_psl.denoising.device import autocast
from monai_psl.denoising.levels import Level
from monai_psl.denoising.padding import fill_padding
from monai_psl.denoising.slabs import Slab, read_slabs
from monai_psl.errors import ScanError, UsageError
from monai_psl.io import Scan
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser
from monai_psl.noise import NoiseField, measure_noise

SLAB_PIXELS = 32 * 512 * 512


class NoNoiseFound(ScanError):
    """No slice of the scan has measurable noise, so there is nothing to remove."""


@dataclass(frozen=True)
class DenoisedSlab:
    """Consecutive slices, ``[n, rows, columns]``, with NaN wherever the scan had it.

    Attributes:
        uncertainty: the expected error of `image`, if it was asked for.
        noise: what was measured, unless neither the network nor the level needs a measurement.
        noise_before_hu, noise_after_hu: in flat tissue, one value a slice; NaN where it is unknown.
        warnings: what the user should know about these slices.
    """

    image: np.ndarray
    uncertainty: np.ndarray | None
    noise: NoiseField | None
    noise_before_hu: np.ndarray
    noise_after_hu: np.ndarray
    warnings: tuple[str, ...] = ()


def stream(
    scan: Scan,
    network: Denoiser,
    spec: ModelSpec,
    level: Level,
    *,
    precision: str = "auto",
    uncertainty: bool = False,
) -> Iterator[DenoisedSlab]:
    """Measure the noise, run the network and apply `Blend`. Each source slice is read once.

    Raises:
        NoNoiseFound: at the latest after the last slab.
    """
    if uncertainty and not network.has_variance:
        raise UsageError(f"The {spec.method} model gives no uncertainty. Use cpsl.")
    keep_freed_memory()
    device, noiseless = next(network.parameters()).device, True
    # On a CPU the network has every core already. A GPU would wait for the reading.
    for slab, held in read_slabs(scan, SLAB_PIXELS, network.context, device, ahead=device.type != "cpu"):
        denoised = _denoise_slab(slab, held, network, spec, level, precision, uncertainty)
        noiseless &= denoised.noise is not None and denoised.noise.level_hu == 0
        yield denoised
    if noiseless:
        raise NoNoiseFound("no noise was found, so there is none to remove")


def settings(spec: ModelSpec) -> str:
    """What decides the pixels, beside the weights and the level."""
    return f"low frequencies kept {spec.keep_low_frequencies_mm:g} mm"


def _warnings(spec: ModelSpec, noise: NoiseField | None) -> tuple[str, ...]:
    if noise is None:
        return ()
    if noise.level_hu == 0:
        return ("no noise was found in some or all slices, so they are unchanged",)
    limit = spec.max_pixel_correlation
    if limit is not None and noise.pixel_correlation > limit:
        return (
            f"the noise is too correlated for {spec.method} (over {limit} between adjacent pixels), "
            "so little of it is removed; cpsl is made for such noise",
        )
    return ()


@torch.no_grad()
def _denoise_slab(
    slab: Slab,
    held: Tensor,
    network: Denoiser,
    spec: ModelSpec,
    level: Level,
    precision: str,
    uncertainty: bool,
) -> DenoisedSlab:
    own = slab.own(network.context)
    source, noise = held[own], None
    if level.noise_hu is not None or (network.needs_noise and (level.strength != 0 or uncertainty)):
        noise = measure_noise(source, slab.positions_mm(0))
    strength = level.strength_for(None if noise is None else noise.level_hu)
    before_hu = np.full(len(source), np.nan if noise is None else noise.level_hu)
    told = (noise, before_hu, before_hu * (1 - strength), _warnings(spec, noise))
    if not (strength > 0 or uncertainty) or (noise is not None and noise.level_hu == 0):
        return DenoisedSlab(source.cpu().numpy(), (source * 0).cpu().numpy() if uncertainty else None, *told)

    filled, valid = fill_padding(held)
    neighbours = slab.neighbours(network.context)
    if (neighbours == neighbours[:, :1]).all():
        neighbours = neighbours[:, :1]
    neighbours = neighbours.to(held.device)
    maps = None if noise is None else noise.maps()
    blend = Blend(
        source,
        None if valid is None else valid[own],
        noise,
        strength=strength,
        sigma_px=_sigma_px(spec, slab.scan),
        max_texture_hu=spec.max_texture_hu,
    )
    output = torch.empty_like(source)
    error = torch.empty_like(source) if uncertainty else None
    checksum = source.new_zeros(())
    # One slice at a time stays in a CPU's cache; a GPU wants them all at once.
    step = 1 if held.is_cpu else len(source)
    for start in range(0, len(source), step):
        batch = slice(start, start + step)
        channels = filled.index_select(0, neighbours[batch].flatten()).unflatten(0, (-1, neighbours.shape[1]))
        with autocast(held.device, precision, training=False):
            pred = network(channels, None if maps is None else maps[batch])
        checksum += pred[:, 0].sum()
        output[batch] = blend(pred[:, 0], batch)
        if error is not None:
            error[batch] = (pred[:, 1] + (output[batch] - pred[:, 0]) ** 2).sqrt()
    # From a GPU, a non-blocking copy goes to reused, pinned memory. Reading the checksum waits for it.
    output = output.to("cpu", non_blocking=output.is_cuda)
    if not checksum.isfinite():
        raise ScanError(
            "the network gave values that are not finite; try --precision float32, or train it again"
        )
    return DenoisedSlab(output.numpy(), None if error is None else error.cpu().numpy(), *told)


def _sigma_px(spec: ModelSpec, scan: Scan) -> tuple[float, float]:
    width_mm = spec.keep_low_frequencies_mm
    return width_mm / scan.pixel_mm[0], width_mm / scan.pixel_mm[1]
