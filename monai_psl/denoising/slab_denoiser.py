"""One slab: measure its noise, run the network, and remove as much as the level asks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monai_psl.denoising.blend import Blend
from monai_psl.denoising.device import autocast
from monai_psl.denoising.levels import Level
from monai_psl.denoising.removal import Removal, removed_at, solve
from monai_psl.denoising.slabs import Slab
from monai_psl.denoising.sparing import even_out, in_pixels, spare_drowned_lesions
from monai_psl.denoising.survey import Survey
from monai_psl.errors import ScanError
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser
from monai_psl.noise import NoiseField, measure_noise
from monai_psl.noise.fills import Clipping, without_fills
from monai_psl.noise.grain import resample, shrink
from monai_psl.noise.padding import fill_padding

NO_NOISE = "no noise was found in some or all slices, so they are unchanged"

_CPU_BATCH_PIXELS = 512 * 512  # as much as stays in the cache
# More of the second estimate would keep a little more of faint lesions, and leave coarser noise.
_SECOND_SHARE = 0.85
_EMPTY_SHARE = 0.01  # of a slab's pixels; with fewer known, a mask has emptied it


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
        own, survey = slab.own(self.network.context), self.survey or Survey()
        known = shown = torch.from_numpy(held)
        if self.survey is not None and self.spec.domain == "hu":
            known = without_fills(known, survey.clipping)
            shown = survey.clipping.put_back(known, shown)
        known, shown = known[own].to(self.device), shown.to(self.device)
        measured, noise = known, None
        if survey.shrink_factor > 1:
            shown = shrink(shown, survey.shrink_factor)
            is_clipped = survey.clipping != Clipping()
            measured = shrink(known, survey.shrink_factor) if is_clipped else shown[own]
        if self.survey is not None:
            noise = measure_noise(measured, slab.positions_mm(0), whole_scan=survey.noise)
        if (noise is not None and noise.level_hu == 0) or (self.level.strength == 0 and not self.uncertainty):
            return self._unchanged(held[own], known, noise)

        filled, valid = fill_padding(shown)
        source, prediction = filled[own], self._predict(filled, valid, slab, noise)
        sparing, full = self._residuals(source, measured, prediction, slab, noise)
        removal = None if noise is None else solve(self.level, measured, sparing, full, noise)
        if removal is None or self.level.strength is not None:
            removed = full.mul_(self.level.strength or 0)
        else:
            removed = removed_at(removal.depth, sparing, full)
        error = None
        if self.uncertainty:
            error_hu = (prediction[:, 1] + (source - removed - prediction[:, 0]).square()).sqrt()
            error = np.abs(_on_grid_of(known, error_hu)) + 0 * held[own]
        image = self._within_window(held[own] - _on_grid_of(known, removed), held[own])
        before_hu, after_hu = np.full((2, len(image)), np.nan) if removal is None else removal.noise_hu
        return DenoisedSlab(image, error, noise, before_hu, after_hu, self._warnings(noise, removal))

    def _unchanged(self, source: np.ndarray, known: Tensor, noise: NoiseField | None) -> DenoisedSlab:
        level_hu = np.full(len(source), np.nan if noise is None else noise.level_hu)
        is_missed = level_hu[0] == 0 and known.isfinite().float().mean() > _EMPTY_SHARE
        warnings = (NO_NOISE,) if is_missed else ()
        return DenoisedSlab(
            source, 0 * source if self.uncertainty else None, noise, level_hu, level_hu, warnings
        )

    def _predict(self, filled: Tensor, valid: Tensor | None, slab: Slab, noise: NoiseField | None) -> Tensor:
        neighbours = slab.neighbours(self.network.context).to(self.device)
        if valid is not None:  # a slice that a mask has emptied is no neighbour
            neighbours = neighbours.where(
                valid.flatten(1).any(1)[neighbours], neighbours[:, self.network.context, None]
            )
        if (neighbours == neighbours[:, :1]).all():
            neighbours = neighbours[:, :1]
        maps = None if noise is None else noise.maps()
        step = min(_slices_at_once(filled), len(neighbours))
        predictions: list[Tensor] = []
        while (done := sum(map(len, predictions))) < len(neighbours):
            batch = slice(done, done + step)
            try:
                stacks = filled.index_select(0, neighbours[batch].flatten()).unflatten(
                    0, neighbours[batch].shape
                )
                with autocast(self.device, self.precision, training=False):
                    predicted = self.network(stacks, None if maps is None else maps[batch])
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

    def _residuals(
        self, source: Tensor, measured: Tensor, prediction: Tensor, slab: Slab, noise: NoiseField | None
    ) -> tuple[Tensor, Tensor]:
        """The residual that spares faint lesions, and the one that a strength of 1 removes."""
        spec, strength, full = self.spec, self.level.strength, source - prediction[:, 0]
        row_mm, column_mm = (each * slab.scan.shape[1] / source.shape[1] for each in slab.scan.pixel_mm)
        if spec.keep_low_frequencies_mm or spec.max_texture_hu:
            blend = Blend(
                source,
                measured.isfinite() if measured.sum().isnan() else None,
                noise if self.network.needs_noise else None,
                strength=strength or 1.0,
                sigma_px=in_pixels(spec.keep_low_frequencies_mm, (row_mm, column_mm)),
                max_texture_hu=spec.max_texture_hu,
            )
            step = _slices_at_once(source)
            batches = (slice(start, start + step) for start in range(0, len(source), step))
            blended = torch.cat([blend(prediction[batch, 0], batch) for batch in batches])
            sparing = (source - blended).div_(blend.strength)
            return sparing, full if strength is None else sparing
        if noise is None or strength is not None:
            return full, full
        if self.network.keeps_lesions:
            sparing = even_out(
                full.lerp(source - prediction[:, 2], _SECOND_SHARE), source, prediction[:, 1], noise
            )
        else:
            sparing = full.clone()
        return spare_drowned_lesions(sparing, noise, (row_mm, column_mm)), full

    def _within_window(self, image: np.ndarray, source: np.ndarray) -> np.ndarray:
        lowest_hu, highest_hu = self.survey.clipping if self.survey else (-np.inf, np.inf)
        if np.isfinite(lowest_hu):
            np.maximum(image, np.minimum(source, lowest_hu), out=image)
        if np.isfinite(highest_hu):
            np.minimum(image, np.maximum(source, highest_hu), out=image)
        return image

    def _warnings(self, noise: NoiseField | None, removal: Removal | None) -> tuple[str, ...]:
        limit, method, warnings = self.spec.max_pixel_correlation, self.spec.method, []
        if noise is not None and limit is not None and noise.pixel_correlation > limit:
            warnings.append(
                f"the noise is too correlated for {method} (over {limit} between adjacent pixels), "
                "so little of it is removed; cpsl is made for such noise"
            )
        elif removal is not None and removal.is_short:
            warnings.append(
                f"{method} cannot reach {self.level} in some or all slices, and removed what it can"
            )
        return tuple(warnings)


def _slices_at_once(slices: Tensor) -> int:
    return max(1, _CPU_BATCH_PIXELS // slices[0].numel()) if slices.is_cpu else len(slices)


def _on_grid_of(known: Tensor, values: Tensor) -> np.ndarray:
    """`values` at the size of `known`, and 0 where that holds no measurement."""
    if values.shape != known.shape:
        values = resample(values, (known.shape[1], known.shape[2]))
    return values.add_(known, alpha=0).nan_to_num_(0.0).numpy(force=True)
