"""How much noise to remove."""

from dataclasses import dataclass

from monai_psl.errors import UsageError
from monai_psl.options import convert_option

DEFAULT_DOSE_GAIN = 4.0


@dataclass(frozen=True)
class Level:
    """At most one of these. With none, the model's default applies.

    Attributes:
        dose_gain: leave the noise of a scan at this many times the dose: its deviation over the gain's root.
        noise_hu: leave this much noise in flat tissue. A quieter scan comes back unchanged.
        strength: from 0, the input exactly, to 1, the lowest error.
    """

    dose_gain: float | None = None
    noise_hu: float | None = None
    strength: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise UsageError(f"Give one level, not {' and '.join(given)}.")
        for name, value in given.items():
            object.__setattr__(self, name, convert_option(name, value))

    def __str__(self) -> str:
        # Enough digits that the text, given back as an option, reproduces the result.
        if self.dose_gain is not None:
            return f"dose gain {self.dose_gain:.12g}"
        if self.noise_hu is not None:
            return f"noise {self.noise_hu:.12g} HU"
        return "the model's default" if self.strength is None else f"strength {self.strength:.12g}"
