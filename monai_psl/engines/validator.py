"""The engine of validation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import Evaluator
from torch import Tensor
from torch.nn import functional

from monai_psl.data.scans import tile_px
from monai_psl.denoising.blend import Blend
from monai_psl.denoising.device import autocast
from monai_psl.denoising.sparing import in_pixels
from monai_psl.engines.batches import Batch, to_device
from monai_psl.engines.gain import Gain, Scores, add_up
from monai_psl.engines.trainer import without_errors
from monai_psl.noise import MAP_CHANNELS, sigma_map
from monai_psl.noise.blur import gaussian_blur
from monai_psl.noise.field import AIR_BELOW_HU, DIRECTION, SIGMA
from monai_psl.transforms.findings import draw_findings
from monai_psl.transforms.recorrupt import clipped_below_hu, draw_like

_EPSILON = 0.1
_COARSE_PX = (2.0, 2.0)  # keeps what varies more slowly than about 0.09 cycles a pixel
_SOFT_TISSUE_HU = (-200.0, 300.0)
_AIR_WEIGHT = 0.05


class GainEvaluator(Evaluator):
    """Estimates a network's gain in dB over the weights that it had at `set_start`, on held-out pixels.

    Its metrics are "gain_db", which is the key one, "gain_uncertainty_db", "noise_removed_percent" and
    "hu_shift". `monai_psl.engines.gain` has the method.

    Args:
        val_data_loader: batches of one of `HeldOutSlices`; or of just "image" and a clean "label".
        keep_low_frequencies_mm: the model's, so that what is scored is what a user gets.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        network: torch.nn.Module,
        val_data_loader: Iterable[Batch],
        keep_low_frequencies_mm: float = 0.0,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        # The loader is not handed on, because asking for its length would read the scans.
        super().__init__(device, (), decollate=False)
        self.logger.addFilter(without_errors)
        self.network, self.loader, self.low_frequencies_mm = network, val_data_loader, keep_low_frequencies_mm
        self.state.key_metric_name = "gain_db"
        self.start: Scores | None = None
        self._checks_findings = False
        self._slices: list[Batch] = []
        self._results: list[tuple[Tensor, Tensor, Tensor]] = []
        self.add_event_handler(Events.EPOCH_STARTED, self._results.clear)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._conclude)
        self.handlers = list(val_handlers or ())
        self._register_handlers(self.handlers)

    @property
    def slices(self) -> list[Batch]:
        """The held-out batches, with the draws that every set of weights is then given alike."""
        if not self._slices:
            # A loader takes a seed from the generator, which would make training depend on validation.
            with torch.random.fork_rng(devices=[]):
                batches = [to_device(batch, self.state.device) for batch in self.loader]
            self._slices = [self._with_draws(batch, seed) for seed, batch in enumerate(batches)]
        return self._slices

    def set_start(self, *, checks_findings: bool = False) -> Scores:
        """Score the network as it is now. With `checks_findings`, later weights must keep as much of them."""
        self._checks_findings, self._slices = checks_findings, []
        self.start = self.score()
        return self.start

    def score(self) -> Scores:
        """Without events, for weights that are no stage of the training."""
        return self._scores([self._score_slice(batch)[1] for batch in self.slices])

    @torch.no_grad()
    def predict(self, batch: Batch, added_hu: Tensor | float = 0.0) -> Tensor:
        """The estimate of lowest error and the one that levels use, if that is another."""
        image, noise = batch["image"] + added_hu, batch.get("noise")
        # The small step of SURE would drown in 16 bits.
        with autocast(self.state.device, "float32"):
            pred = self.network.eval()(image, None if noise is None else noise[:, :MAP_CHANNELS])
        outputs = pred[:, [0, 2]] if getattr(self.network, "keeps_lesions", False) else pred[:, :1]
        if self.low_frequencies_mm and "pixel_mm" in batch:
            sigma_px = in_pixels(self.low_frequencies_mm, (float(batch["pixel_mm"]),) * 2)
            noisy = _middle(image).expand_as(outputs)[0]
            blend = Blend(noisy, None, None, strength=1, sigma_px=sigma_px, max_texture_hu=None)
            return blend(outputs[0], slice(None))[None]
        return outputs

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if self.start is None:
            self.set_start()
        self.data_loader, self.state.epoch_length = self.slices, len(self.slices)
        super().run(global_epoch)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        outputs, result = self._score_slice(batchdata)
        self._results.append(result)
        noisy = _middle(batchdata["image"])
        return {"image": noisy, "label": batchdata.get("label", noisy)[:, :1], "pred": outputs[:, :1]}

    def _conclude(self) -> None:
        assert self.start is not None
        self.scores = self._scores(self._results)
        self.gain = Gain.between(self.start, self.scores)
        self.state.metrics.update(metrics(self.scores, self.gain))
        if self.state.best_metric_epoch == -1 or self.gain.db > self.state.best_metric:
            self.state.best_metric, self.state.best_metric_epoch = self.gain.db, self.state.epoch

    def _with_draws(self, batch: Batch, seed: int) -> Batch:
        if "label" not in batch:
            batch["probe"] = draw_like(batch["image"], batch["noise"], seed)
        if self._checks_findings and "noise" in batch:
            contrast_hu, places = draw_findings(batch["image"], batch["noise"], seed)
            middle = batch["image"].shape[1] // 2
            batch["findings_hu"] = contrast_hu.sum(0)
            batch["finding_weights"] = (places * contrast_hu.sign())[:, 0, middle]
        return {"group": seed, **batch}

    def _score_slice(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
        """The outputs; then the tiles' sums, their keys, and the findings' contrast kept and inserted."""
        noisy, outputs = _middle(batch["image"]), self.predict(batch)
        if "probe" in batch:
            probe = _middle(batch["probe"])
            response = (self.predict(batch, _EPSILON * batch["probe"]) - outputs) / _EPSILON
            coarse = gaussian_blur(probe, _COARSE_PX)
            parts = [
                (outputs - noisy) ** 2,
                coarse * response,
                (probe - coarse) * response,
                probe**2,
                response**2,
            ]
        else:
            error, nothing = (outputs - batch["label"][:, :1]) ** 2, torch.zeros_like(noisy)
            parts = [error, nothing, nothing, (noisy - batch["label"][:, :1]) ** 2, error]
        change = outputs - noisy
        z = change / _sigma_hu(batch).clamp(min=0.01) if "probe" in batch else change
        per_pixel = torch.cat(torch.broadcast_tensors(torch.ones_like(noisy), *parts, change, z.abs(), z**2))
        tiles = [_tile_sums(per_pixel * weight) for weight in _tissue_weights(batch, noisy)]
        sums = torch.stack(tiles).permute(3, 2, 0, 1).cpu()
        keys = int(batch["group"]) * 2**32 + torch.arange(len(sums))

        findings = torch.ones(2, 2, outputs.shape[1])
        if "findings_hu" in batch:
            kept = self.predict(batch, batch["findings_hu"]) - outputs
            inserted = _middle(batch["findings_hu"]).expand_as(kept)
            findings = torch.einsum(
                "pohw,khw->pko", torch.cat([kept, inserted]), batch["finding_weights"]
            ).cpu()
        return outputs, (sums, keys, findings)

    def _scores(self, results: list[tuple[Tensor, Tensor, Tensor]]) -> Scores:
        tiles, keys, findings = map(list, zip(*results, strict=True))
        kept, inserted = torch.stack(findings).sum(0)
        findings_kept, referenced = (kept / inserted).nan_to_num(1.0), "label" in self.slices[0]
        anisotropy = 0.0 if referenced else sum(map(_anisotropy, self.slices)) / len(self.slices)
        return Scores(add_up(tiles, keys), findings_kept, referenced, anisotropy)


def metrics(scores: Scores, gain: Gain) -> dict[str, float]:
    values = {
        "gain_db": gain.db,
        "gain_uncertainty_db": gain.uncertainty_db,
        "noise_removed_percent": 100 * scores.noise_removed,
        "hu_shift": scores.shift_hu,
    }
    return {name: value if math.isfinite(value) else 0.0 for name, value in values.items()}


def _middle(stacks: Tensor) -> Tensor:
    return stacks[:, stacks.shape[1] // 2, None]


def _sigma_hu(batch: Batch) -> Tensor:
    return sigma_map(batch["noise"], (batch["image"].shape[2], batch["image"].shape[3]))


def _tissue_weights(batch: Batch, noisy: Tensor) -> list[Tensor]:
    """Of soft tissue, which is read in the narrowest window; of the rest; and of where noise is clipped."""
    if "valid" not in batch:
        return [torch.ones_like(noisy), torch.zeros_like(noisy), torch.zeros_like(noisy)]
    local_hu = gaussian_blur(noisy, _COARSE_PX, "replicate")
    weight = batch["valid"] * torch.where(local_hu > AIR_BELOW_HU, 1.0, _AIR_WEIGHT)
    clipped = (local_hu - 2 * _sigma_hu(batch) < clipped_below_hu(noisy)) & ("label" not in batch)
    soft = (local_hu > _SOFT_TISSUE_HU[0]) & (local_hu < _SOFT_TISSUE_HU[1]) & ~clipped
    return [weight * soft, weight * ~(soft | clipped), weight * clipped]


def _anisotropy(batch: Batch) -> float:
    power = batch["noise"][:, SIGMA].square()
    return float((batch["noise"][:, DIRECTION].norm(dim=1) * power).sum() / power.sum().clamp(min=1e-9))


def _tile_sums(per_pixel: Tensor) -> Tensor:
    side = min(tile_px(per_pixel.shape[2:]), *per_pixel.shape[2:])
    return functional.avg_pool2d(per_pixel, side, ceil_mode=True, divisor_override=1).flatten(2)
