"""What a model is, as plain data: the "monai_psl" section of its metadata.json."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from monai_psl.catalog import BUNDLES
from monai_psl.errors import PslError
from monai_psl.models.building import build_network, is_monai_name, loads_weights
from monai_psl.networks import Denoiser

SECTION = "monai_psl"
FORMAT_VERSION = 2
# Format 2 only widened what the fields may hold, so a format 1 description means what it always did.
_READABLE_VERSIONS = (1, FORMAT_VERSION)


@dataclass(frozen=True)
class ModelSpec:
    """A checked description of a model, from which its network and inferer are built.

    Attributes:
        method: the installed bundle that runs and trains it.
        domain: whether it takes HU or grey levels.
        network: a class of `monai_psl.networks`, ``monai.networks.nets.NAME``, or the path of a user's own.
        network_args: that class's arguments.
        normalization: ``"noise"`` if the network scales its input by the measured noise, or the
            ``offset`` and ``scale`` of ``(input + offset) / scale``, which the network is given.
        strength: the default share of the estimated noise to remove; None for the default dose gain.
        keep_low_frequencies_mm: width of the Gaussian whose part of the residual is given back; 0 for none.
        max_pixel_correlation: warn of noise that is more correlated than this.
        max_texture_hu: the most noise that the default strength leaves. A strength that is given ignores it.
    """

    method: str
    domain: Literal["hu", "grey"]
    network: str
    network_args: Mapping[str, Any]
    normalization: str | Mapping[str, float]
    strength: float | None = None
    keep_low_frequencies_mm: float = 0.0
    max_pixel_correlation: float | None = None
    max_texture_hu: float | None = None

    def __post_init__(self) -> None:
        correlation, texture_hu = self.max_pixel_correlation, self.max_texture_hu
        rules = {
            "method": (self.method in list(BUNDLES), f"one of {', '.join(BUNDLES)}"),
            "domain": (self.domain in ("hu", "grey"), "hu or grey"),
            "network": (isinstance(self.network, str), "a class name"),
            "network_args": (isinstance(self.network_args, Mapping), "a mapping"),
            "normalization": (_is_normalization(self.normalization), '"noise", or an offset and a scale'),
            "strength": (self.strength is None or _is_number(self.strength, 0, 1), "from 0 to 1, or null"),
            "keep_low_frequencies_mm": (_is_number(self.keep_low_frequencies_mm, 0, 50), "from 0 to 50"),
            "max_pixel_correlation": (correlation is None or _is_number(correlation, -1, 1), "from -1 to 1"),
            "max_texture_hu": (texture_hu is None or _is_number(texture_hu, 0, 1e4), "from 0 to 10000"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise PslError(f"The model's {name} must be {wanted}, not {getattr(self, name)!r}.")

    @property
    def has_user_parts(self) -> bool:
        """Whether building it would run code that is neither this package's nor MONAI's."""
        foreign = loads_weights(self.network_args) if is_monai_name(self.network) else "." in self.network
        return foreign or not is_plain(self.network_args)

    @property
    def scaling(self) -> Mapping[str, float]:
        """The offset and scale of `normalization`, if it has them."""
        return self.normalization if isinstance(self.normalization, Mapping) else {}

    def changed(self, changes: Mapping[str, Any]) -> ModelSpec:
        """A copy with these fields replaced. `network_args` are merged, unless `network` changes too."""
        if not isinstance(changes, Mapping):
            raise PslError(f"model_changes must be a mapping, such as {{strength: 0.7}}, not {changes!r}.")
        if changes.get("network", self.network) != self.network:
            return _from_fields({**vars(self), "network_args": {}, "normalization": "noise", **changes})
        fields = {**vars(self), **changes}
        if isinstance(fields["network_args"], Mapping):
            fields["network_args"] = {**self.network_args, **fields["network_args"]}
        return _from_fields(fields)

    def build_network(self) -> Denoiser:
        """A new, untrained network, which does to its input whatever training did."""
        return build_network(self.network, self.network_args, self.method, self.scaling)


def parse_metadata(metadata: Any) -> ModelSpec:
    """The checked "monai_psl" section of a bundle's metadata."""
    section = metadata.get(SECTION) if isinstance(metadata, Mapping) else None
    if not isinstance(section, Mapping):
        raise PslError(f'This is no monai-psl model: its configs/metadata.json lacks a "{SECTION}" section.')
    fields = dict(section)
    if (version := fields.pop("format_version", None)) not in _READABLE_VERSIONS:
        raise PslError(
            f"The model has format version {version!r}, and this monai-psl reads up to {FORMAT_VERSION}. "
            "Install the release that made the model, or a later one."
        )
    return _from_fields(fields)


def is_plain(value: Any) -> bool:
    """Whether `value` is JSON data in which MONAI's config parser would find nothing to run."""
    if isinstance(value, Mapping):
        return "_target_" not in value and all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, str):
        return not value.startswith(("$", "@", "%"))
    return value is None or isinstance(value, int | float)


def _from_fields(fields: Mapping[str, Any]) -> ModelSpec:
    known = dataclasses.fields(ModelSpec)
    if unknown := sorted(fields.keys() - {field.name for field in known}):
        raise PslError(f"A model has no field {unknown[0]!r}. It has {', '.join(f.name for f in known)}.")
    if missing := [f.name for f in known if f.name not in fields and f.default is dataclasses.MISSING]:
        raise PslError(f"The model's metadata.json lacks {', '.join(missing)}.")
    return ModelSpec(**fields)


def _is_number(value: Any, lowest: float, highest: float) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and lowest <= value <= highest


def _is_normalization(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return value == "noise"
    return (
        value.keys() == {"offset", "scale"}
        and _is_number(value["offset"], -1e6, 1e6)
        and _is_number(value["scale"], 1e-6, 1e6)
    )
