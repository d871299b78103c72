"""One slab: measure its noise, run the network, and remove as much as the level asks."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from monai_psl.denoising.blend import Blend
from monai_psl.denoising.device import autocast
from monai_psl.denoising.levels import Level
from monai_psl.denoising.removal import Removal, removed_at, solve
from monai_psl.denoising.slabs import Slab
from monai_psl.denoising.survey import Survey
from monai_psl.errors import ScanError
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser
from monai_psl.noise import NoiseField, measure_noise
from monai_psl.noise.fills import without_fills
from monai_psl.noise.grain import resample, shrink
from monai_psl.noise.padding import fill_padding

_CPU_BATCH_PIXELS = 512 * 512  # as much as stays in the cache
# A width in mm is meant for the pixels of clinical CT. On far larger ones it would give all the noise back.
_USUAL_PIXEL_MM = (0.3, 1.2)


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


@dataclass(frozen=True, kw_only=True)
class SlabDenoiser:
    """Denoises the slabs of one scan, on any thread. Without a `survey`, no noise is measured."""

    network: Denoiser
    spec: ModelSpec
    level: Level
    survey: Survey | None
    device: torch.device
    precision: str
    uncertainty: bool

    @torch.no_grad()
    def __call__(self, slab: Slab, held: np.ndarray) -> DenoisedSlab:
        """`held` has the pixels of the slab's reach."""
        own, known, noise = slab.own(self.network.context), torch.from_numpy(held), None
        if self.survey is not None and self.spec.domain == "hu":
            known = without_fills(known, self.survey.clipping)
        known = seen = known.to(self.device)
        if self.survey is not None:
            if self.survey.shrink_factor > 1:
                seen = shrink(known, self.survey.shrink_factor)
            noise = measure_noise(seen[own], slab.positions_mm(0), whole_scan=self.survey.noise)
        level_hu = np.full(len(slab.slices), np.nan if noise is None else noise.level_hu)
        unchanged = DenoisedSlab(
            held[own], 0 * held[own] if self.uncertainty else None, noise, level_hu, level_hu
        )
        if noise is not None and noise.level_hu == 0:
            is_empty = known[own].isnan().float().mean() > 0.99
            warning = "no noise was found in some or all slices, so they are unchanged"
            return unchanged if is_empty else replace(unchanged, warnings=(warning,))
        if self.level.strength == 0 and not self.uncertainty:
            return unchanged

        filled, valid = fill_padding(seen)
        prediction = self._predict(filled, slab, noise)
        full = filled[own] - prediction[:, 0]
        sparing = self._sparing(filled[own], None if valid is None else valid[own], prediction, slab, noise)
        strength = self.level.strength
        if strength is not None:
            sparing = full = (
                sparing if self.spec.keep_low_frequencies_mm or self.spec.max_texture_hu else full
            )
        if noise is None:
            removal = Removal(full.new_tensor(strength), *[torch.from_numpy(level_hu)] * 2)
        else:
            removal = solve(self.level, seen[own], sparing, full, noise)
        removed = removed_at(removal.depth, sparing, full) if strength is None else strength * full
        error = None
        if self.uncertainty:
            error = (prediction[:, 1] + (filled[own] - removed - prediction[:, 0]).square()).sqrt()
            error = _on_grid_of(known[own], error).abs().numpy(force=True) + 0 * held[own]
        return DenoisedSlab(
            self._within_window(held[own] - _on_grid_of(known[own], removed).numpy(force=True), held[own]),
            error,
            noise,
            removal.before_hu.numpy(force=True).astype(float),
            removal.after_hu.numpy(force=True).astype(float),
            self._warnings(noise, removal),
        )

    def _predict(self, filled: Tensor, slab: Slab, noise: NoiseField | None) -> Tensor:
        neighbours = slab.neighbours(self.network.context).to(self.device)
        if (neighbours == neighbours[:, :1]).all():
            neighbours = neighbours[:, :1]
        maps = None if noise is None else noise.maps()
        step = max(1, _CPU_BATCH_PIXELS // filled[0].numel()) if filled.is_cpu else len(neighbours)
        predictions: list[Tensor] = []
        while (done := sum(map(len, predictions))) < len(neighbours):
            batch = slice(done, done + step)
            try:
                with autocast(self.device, self.precision, training=False):
                    predicted = self.network(filled[neighbours[batch]], None if maps is None else maps[batch])
                predictions.append(predicted[:, :3])
            except torch.OutOfMemoryError:
                if step == 1:
                    raise
                step //= 2
        prediction = torch.cat(predictions)
        if not prediction[:, 0].sum().isfinite():
            raise ScanError(
                "the network gave values that are not finite; try --precision float32, or train it again"
            )
        return prediction

    def _sparing(
        self, source: Tensor, valid: Tensor | None, prediction: Tensor, slab: Slab, noise: NoiseField | None
    ) -> Tensor:
        """The residual that spares faint lesions: the network's own, or else one without low frequencies."""
        estimate = prediction[:, 2 if self.network.keeps_lesions else 0]
        width_mm, strength = self.spec.keep_low_frequencies_mm, self.level.strength or 1.0
        if not (width_mm or self.spec.max_texture_hu):
            return source - estimate
        row_mm, column_mm = np.clip(
            np.array(slab.scan.pixel_mm) * slab.scan.shape[1] / source.shape[1], *_USUAL_PIXEL_MM
        )
        blend = Blend(
            source,
            valid,
            noise if self.network.needs_noise else None,
            strength=strength,
            sigma_px=(width_mm / row_mm, width_mm / column_mm),
            max_texture_hu=self.spec.max_texture_hu,
        )
        return (source - blend(estimate, slice(None))) / strength

    def _within_window(self, image: np.ndarray, source: np.ndarray) -> np.ndarray:
        lowest_hu, highest_hu = self.survey.clipping if self.survey else (-np.inf, np.inf)
        if np.isfinite(lowest_hu):
            np.maximum(image, np.minimum(source, lowest_hu), out=image)
        if np.isfinite(highest_hu):
            np.minimum(image, np.maximum(source, highest_hu), out=image)
        return image

    def _warnings(self, noise: NoiseField | None, removal: Removal) -> tuple[str, ...]:
        limit, method, warnings = self.spec.max_pixel_correlation, self.spec.method, []
        if noise is not None and limit is not None and noise.pixel_correlation > limit:
            warnings.append(
                f"the noise is too correlated for {method} (over {limit} between adjacent pixels), "
                "so little of it is removed; cpsl is made for such noise"
            )
        elif removal.is_short:
            warnings.append(
                f"{method} cannot reach {self.level} in some or all slices, and removed what it can"
            )
        return tuple(warnings)


def _on_grid_of(known: Tensor, values: Tensor) -> Tensor:
    """`values` at the size of `known`, and 0 where that holds no measurement."""
    if values.shape != known.shape:
        values = resample(values, (known.shape[1], known.shape[2]))
    return values.masked_fill_(known.isnan(), 0.0) if known.sum().isnan() else values
