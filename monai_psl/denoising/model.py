"""A model held in memory at one level, for denoising many images."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_psl.catalog import DEFAULT_MODEL, model_folder
from monai_psl.denoising.arrays import ArrayImage, is_meta_tensor
from monai_psl.denoising.device import choose_device, network_dtype
from monai_psl.denoising.levels import DEFAULT_DOSE_GAIN, Level
from monai_psl.denoising.slab_denoiser import NO_NOISE
from monai_psl.denoising.stream import DenoisedSlab, NoNoiseFound, settings, stream
from monai_psl.denoising.summary import ScanResult, SlabTally
from monai_psl.denoising.table import as_metadata
from monai_psl.errors import UsageError
from monai_psl.io import Derivation, Scan, check_hu
from monai_psl.io.encoding import Scale
from monai_psl.models import ModelSpec, load_weights, read_spec, weights_hash
from monai_psl.networks import Denoiser
from monai_psl.options import convert_option

METADATA_KEY = "monai_psl"
_SCALE_CURE = (
    "denoise before any scaling, or give scale=(SLOPE, INTERCEPT), for HU = SLOPE x value + INTERCEPT"
)


class LoadedModel:
    """A network with its description and a level. `load` makes one from a model's folder.

    Attributes:
        spec: the model's description.
        network: a `torch.nn.Module` from HU to HU.
        level: the one that was asked for, or else the model's default.
        precision: "auto" for 16 bits where the processor has them, or "float32".
        weights: a hash that names the weights in an output's provenance.
        folder: where the model came from, if from a folder.
    """

    def __init__(
        self,
        spec: ModelSpec,
        network: Denoiser,
        level: Level | None = None,
        *,
        precision: str = "auto",
        weights: str = "",
        folder: Path | None = None,
    ) -> None:
        self._saved_spec = spec
        if level is not None and level != Level():
            spec = replace(spec, max_texture_hu=None)  # that limit is part of a format 1 model's default
        elif spec.strength is None:
            level = Level(dose_gain=DEFAULT_DOSE_GAIN)
        else:
            level = Level(strength=spec.strength)
        self.spec, self.network, self.level = spec, network, level
        self.precision, self.weights, self.folder = convert_option("precision", precision), weights, folder

    def at(self, level: Level) -> "LoadedModel":
        """The same network at another level."""
        return LoadedModel(
            self._saved_spec,
            self.network,
            level,
            precision=self.precision,
            weights=self.weights,
            folder=self.folder,
        )

    @property
    def level_text(self) -> str:
        """The level as it is recorded. Two that give different pixels never read the same."""
        limit_hu = self.spec.max_texture_hu
        return f"{self.level}" if limit_hu is None else f"{self.level}, at most {limit_hu:g} HU left"

    @property
    def derivation(self) -> Derivation:
        """What an output's header says of how it was made."""
        device = next(self.network.parameters()).device
        dtype = str(network_dtype(device, self.precision, training=False)).removeprefix("torch.")
        return Derivation(
            "denoised",
            self.spec.method,
            self.weights,
            self.level_text,
            settings=settings(self.spec),
            arithmetic=f"{dtype} on {device.type}",
        )

    def row(self, scan: Scan) -> ScanResult:
        """A scan's row, before it is done."""
        return ScanResult.of(scan, model=self.spec.method, weights=self.weights, level=self.level_text)

    @cached_property
    def inferer(self) -> Any:
        """A MONAI `Inferer` at this level. Only using it imports MONAI."""
        from monai_psl.engines import ScanInferer

        level = vars(self.level) if self.spec.max_texture_hu is None else {}
        return ScanInferer(self.spec, **level, precision=self.precision)

    def stream(self, scan: Scan, uncertainty: bool = False) -> Iterator[DenoisedSlab]:
        """The denoised scan, slab by slab."""
        return stream(
            scan, self.network, self.spec, self.level, precision=self.precision, uncertainty=uncertainty
        )

    def __call__(
        self,
        image: np.ndarray | torch.Tensor,
        *,
        spacing_mm: Sequence[float] | None = None,
        scale: Scale | None = None,
        uncertainty: bool = False,
        monai_layout: bool = False,
    ) -> Any:
        """Denoise an image in memory, as `monai_psl.denoise` does."""
        scale = None if scale is None else convert_option("scale", scale)
        domain = self.spec.domain
        held = ArrayImage(image, monai_layout=monai_layout, domain=domain, spacing_mm=spacing_mm, scale=scale)
        for scan in held.scans if domain == "hu" and scale is None else ():
            check_hu(scan.array, cure=_SCALE_CURE)
        # NumPy's, since PyTorch's copies would wake its spinning threads. Untouched memory costs nothing.
        denoised, error = held.empty(), held.empty()
        tally, noiseless = SlabTally(), False
        for channel, scan in enumerate(held.scans):
            done = 0
            try:
                for slab in self.stream(scan, uncertainty):
                    start, done = done, done + len(slab.image)
                    denoised[channel, start:done] = slab.image
                    if slab.uncertainty is not None:
                        error[channel, start:done] = slab.uncertainty
                    tally.add(slab, scan)
            except NoNoiseFound:
                denoised[channel] = error[channel] = np.nan
                noiseless = True
        row = replace(tally.complete(self.row(held.scans[0])), arithmetic=self.derivation.arithmetic)
        if noiseless and NO_NOISE not in row.warnings:
            row = replace(row, warnings=(*row.warnings, NO_NOISE))
        for note in row.warnings:
            warnings.warn(f"monai-psl: {note}.", stacklevel=2)
        result = held.like(denoised)
        if is_meta_tensor(result):
            result.meta[METADATA_KEY] = as_metadata(row)
        return (result, held.shaped(np.nan_to_num(error, copy=False))) if uncertainty else result


def load(
    model: str | Path | None = None,
    *,
    dose_gain: float | None = None,
    noise_hu: float | None = None,
    strength: float | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
) -> LoadedModel:
    """Load a shipped model by its name, or a trained one from its folder. Nothing in it runs as code."""
    level = Level(dose_gain, noise_hu, strength)
    if not isinstance(model, str | os.PathLike | None):
        raise UsageError(f"`model` must be a model's name or folder, not a {type(model).__name__}.")
    folder = model_folder(DEFAULT_MODEL if model is None else model)
    spec = read_spec(folder)
    network = load_network(spec.build_network(), folder, device)
    return LoadedModel(spec, network, level, precision=precision, weights=weights_hash(folder), folder=folder)


def load_network(network: Denoiser, folder: str | Path, device: str | torch.device = "auto") -> Denoiser:
    """`network` with the folder's weights, on the device, in the layout in which convolutions are fastest."""
    load_weights(network, Path(folder))
    return network.to(choose_device(device), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
