"""Which series get which model, level and destinations."""

import fnmatch
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    PositiveFloat,
    model_validator,
)

from monai_psl.node.peers import Peer

LEVEL_KEYS = ("dose_gain", "noise_hu", "strength")


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_filled(pattern: str) -> str:
    if not pattern.strip():
        raise ValueError("the pattern is empty; leave the condition out to take any value")
    return pattern.strip()


Patterns = Annotated[tuple[Annotated[str, AfterValidator(_check_filled)], ...], BeforeValidator(as_list)]
Peers = Annotated[tuple[Annotated[Peer, PlainValidator(Peer.parse)], ...], BeforeValidator(as_list)]


class Traits(NamedTuple):
    """What rules can ask of an image."""

    sender: str
    description: str = ""
    kernel: str = ""
    body_part: str = ""
    thickness_mm: float | None = None


class Section(BaseModel):
    """A part of the config file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Treatment(Section):
    """What is done with a series."""

    model: str | None = None
    dose_gain: float | None = None
    noise_hu: float | None = None
    strength: float | None = None
    forward: Peers = ()

    @property
    def level(self) -> dict[str, float]:
        """The level as keywords; none for the model's default."""
        return {key: getattr(self, key) for key in LEVEL_KEYS if getattr(self, key) is not None}

    @model_validator(mode="after")
    def _check_one_level(self) -> Self:
        if len(self.level) > 1:
            raise ValueError(f"give only one of {' and '.join(self.level)}")
        return self


class Rule(Treatment):
    """A treatment for the series that meet all of its conditions."""

    name: str = ""
    sender: Patterns = ()
    description: Patterns = ()
    kernel: Patterns = ()
    body_part: Patterns = ()
    min_thickness_mm: PositiveFloat | None = None
    max_thickness_mm: PositiveFloat | None = None
    skip: bool = False

    @model_validator(mode="after")
    def _check_thickness_range(self) -> Self:
        if self.max_thickness_mm and self.max_thickness_mm < (self.min_thickness_mm or 0):
            raise ValueError("min_thickness_mm is above max_thickness_mm")
        return self

    def matches(self, traits: Traits) -> bool:
        return (
            _fits(traits.sender, self.sender)
            and _fits(traits.description, self.description)
            and any(_fits(kernel, self.kernel) for kernel in (traits.kernel, *traits.kernel.split("\\")))
            and _fits(traits.body_part, self.body_part)
            and self._fits_thickness(traits.thickness_mm)
        )

    def _fits_thickness(self, thickness_mm: float | None) -> bool:
        if thickness_mm is None:
            return not (self.min_thickness_mm or self.max_thickness_mm)
        thickness_mm = round(thickness_mm, 3)  # scanners write 0.6 as 0.60000002
        return (self.min_thickness_mm or 0) <= thickness_mm <= (self.max_thickness_mm or thickness_mm)


def _fits(value: str, patterns: tuple[str, ...]) -> bool:
    """Only * and ? are wild, since descriptions often hold brackets."""
    return not patterns or any(
        fnmatch.fnmatchcase(value.strip().casefold(), pattern.casefold().replace("[", "[[]"))
        for pattern in patterns
    )


def first_match(rules: Iterable[Rule], images: list[Traits]) -> Rule | None:
    """The first rule that any image meets, so that a series of two thicknesses stays whole."""
    return next((rule for rule in rules if any(map(rule.matches, images))), None)
