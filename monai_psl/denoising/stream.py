"""The one inferer: every interface and every method denoises through it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from monai_psl.engines.allocator import keep_freed_memory
from monai_psl.engines.arrays import ArrayImage
from monai_psl.engines.blend import Blend
from monai_psl.engines.device import autocast
from monai_psl.engines.padding import fill_padding
from monai_psl.engines.slabs import Slab, read_slabs
from monai_psl.errors import ScanError, UsageError
from monai_psl.io import Scan
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser
from monai_psl.noise import NoiseField, measure_noise

SLAB_PIXELS = 32 * 512 * 512


@dataclass(frozen=True)
class DenoisedSlab:
    """Consecutive slices, ``[n, rows, columns]``, with NaN wherever the scan had it.

    Attributes:
        uncertainty: the expected error of `image`, if it was asked for.
        noise: what was measured, unless the network needs no measurement.
    """

    image: np.ndarray
    uncertainty: np.ndarray | None
    noise: NoiseField | None


class ScanInferer(Inferer):
    """Denoises a scan in slabs: measures the noise, runs the network, and applies `Blend`.

    Args:
        spec: the model, for its defaults.
        strength: from 0, the input exactly, to 1, the model's full estimate.
        precision: "auto" for reduced precision where the processor has it, or "float32".
    """

    def __init__(self, spec: ModelSpec, *, strength: float | None = None, precision: str = "auto") -> None:
        self.spec, self.precision = spec, precision
        self.strength = spec.strength if strength is None else strength
        self.max_texture_hu = spec.max_texture_hu if strength is None else None

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Denoise a batch in MONAI's layout, ``[B, 1, X, Y]`` or ``[B, C, X, Y, Z]``."""
        return torch.stack([self.denoise(image, network, monai_layout=True) for image in inputs])

    def denoise(
        self,
        image: Any,
        network: Denoiser,
        *,
        monai_layout: bool = False,
        spacing_mm: Sequence[float] | None = None,
        uncertainty: bool = False,
    ) -> Any:
        """Denoise what `ArrayImage` takes. With `uncertainty`, gives the result and its expected error."""
        held = ArrayImage(image, monai_layout=monai_layout, domain=self.spec.domain, spacing_mm=spacing_mm)
        denoised, error = held.empty(), held.empty()  # untouched memory costs nothing
        notes = set()
        for channel, scan in enumerate(held.scans):
            done = 0
            for slab in self.stream(scan, network, uncertainty=uncertainty):
                place = channel, slice(done, done := done + len(slab.image))
                denoised[place] = torch.from_numpy(slab.image)
                if slab.uncertainty is not None:
                    error[place] = torch.from_numpy(slab.uncertainty)
                notes.add(self.warning(slab.noise))
        for note in filter(None, notes):
            warnings.warn(f"monai-psl: {note}.", stacklevel=2)
        return (held.like(denoised), held.like(error.nan_to_num_())) if uncertainty else held.like(denoised)

    def stream(self, scan: Scan, network: Denoiser, *, uncertainty: bool = False) -> Iterator[DenoisedSlab]:
        """The denoised scan, slab by slab. Each source slice is read once."""
        if uncertainty and not network.has_variance:
            raise UsageError(f"The {self.spec.method} model gives no uncertainty. Use cpsl.")
        keep_freed_memory()
        device = next(network.parameters()).device
        # On a CPU the network has every core already. A GPU would wait for the reading.
        for slab, held in read_slabs(scan, SLAB_PIXELS, network.context, device, ahead=device.type != "cpu"):
            yield self._denoise_slab(slab, held, network, uncertainty)

    @property
    def settings(self) -> str:
        """What decides the pixels, beside the weights and the strength."""
        texture = "" if self.max_texture_hu is None else f", texture at most {self.max_texture_hu:g} HU"
        return f"low frequencies kept {self.spec.keep_low_frequencies_mm:g} mm{texture}"

    def warning(self, noise: NoiseField | None) -> str | None:
        """What the user should know about a slab with this noise."""
        if noise is None:
            return None
        if noise.level_hu == 0:
            return "no noise was found in some or all slices, so they are unchanged"
        limit = self.spec.max_pixel_correlation
        if limit is not None and noise.pixel_correlation > limit:
            return (
                f"the noise is too correlated for {self.spec.method} (over {limit} between adjacent pixels), "
                "so little of it is removed; cpsl is made for such noise"
            )
        return None

    @torch.no_grad()
    def _denoise_slab(self, slab: Slab, held: Tensor, network: Denoiser, uncertainty: bool) -> DenoisedSlab:
        own = slab.own(network.context)
        source, noise = held[own], None
        wanted = self.strength > 0 or uncertainty
        if wanted and network.needs_noise:
            noise = measure_noise(source, slab.positions_mm(0))
        if not wanted or (noise is not None and noise.level_hu == 0):
            return DenoisedSlab(
                source.cpu().numpy(), (source * 0).cpu().numpy() if uncertainty else None, noise
            )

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
            strength=self.strength,
            sigma_px=self._sigma_px(slab.scan),
            max_texture_hu=self.max_texture_hu,
        )
        output = torch.empty_like(source)
        error = torch.empty_like(source) if uncertainty else None
        checksum = source.new_zeros(())
        # One slice at a time stays in a CPU's cache; a GPU wants them all at once.
        step = 1 if held.is_cpu else len(source)
        for start in range(0, len(source), step):
            batch = slice(start, start + step)
            channels = filled.index_select(0, neighbours[batch].flatten()).unflatten(
                0, (-1, neighbours.shape[1])
            )
            with autocast(held.device, self.precision, training=False):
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
        return DenoisedSlab(output.numpy(), None if error is None else error.cpu().numpy(), noise)

    def _sigma_px(self, scan: Scan) -> tuple[float, float]:
        width_mm = self.spec.keep_low_frequencies_mm
        return width_mm / scan.pixel_mm[0], width_mm / scan.pixel_mm[1]
