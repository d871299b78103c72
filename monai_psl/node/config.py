"""The node's settings, from a YAML file and the command line."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from monai_psl.catalog import BUNDLES
from monai_psl.errors import UsageError
from monai_psl.node.peers import Peer, check_ae_title
from monai_psl.node.rules import LEVEL_KEYS, Rule, Section, Treatment, as_list

LATE_SETTLING_TIMES = 10


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or Path()) / path.expanduser()


AeTitle = Annotated[str, AfterValidator(check_ae_title)]
Location = Annotated[Path, AfterValidator(_beside_config)]
Port = Annotated[int, Field(ge=0, le=65535)]


class TlsFiles(Section):
    certificate: Location | None = None
    key: Location | None = None
    authority: Location | None = None


class Config(Treatment):
    """Every setting. docs/node.md explains them."""

    spool: Location
    port: Port = 11112
    ae_title: AeTitle = "DENOISE"
    settle: PositiveFloat = 30
    bind: Annotated[str, Field(min_length=1)] | None = None
    allow: Annotated[tuple[AeTitle, ...], BeforeValidator(as_list)] = ()
    http_port: Port | None = None
    rules: tuple[Rule, ...] = ()
    listen_tls: TlsFiles | None = None
    forward_tls: TlsFiles | None = None
    late_seconds: NonNegativeFloat | None = None
    keep_failed_days: PositiveFloat = 7
    max_associations: PositiveInt = 32
    max_object_mb: PositiveFloat = 1024
    min_free_mb: NonNegativeFloat | None = None
    device: str = "auto"
    precision: Literal["auto", "float32"] = "auto"

    @property
    def late_window_s(self) -> float:
        """How long the rest of a series is waited for, where there may be more."""
        return LATE_SETTLING_TIMES * self.settle if self.late_seconds is None else self.late_seconds

    @cached_property
    def full_rules(self) -> list[Rule]:
        """The rules, with what they leave unsaid filled in. With no rules, one that takes everything."""
        return [
            rule.model_copy(
                update={
                    "name": rule.name or f"rule {number}",
                    "model": rule.model or self.model,
                    "forward": rule.forward or self.forward,
                    **(rule.level or self.level),
                }
            )
            for number, rule in enumerate(self.rules or [Rule(name="every series")], start=1)
        ]

    @cached_property
    def destinations(self) -> dict[str, Peer]:
        return {str(peer): peer for rule in self.full_rules if not rule.skip for peer in rule.forward}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.bind and not self.allow:
            raise ValueError("--bind needs --allow, with the AE titles of the senders to accept")
        if not all(rule.forward or rule.skip for rule in self.full_rules):
            raise ValueError("give --forward AE@HOST:PORT, or `forward` in every rule")
        if self.listen_tls and not self.listen_tls.certificate:
            raise ValueError("listen_tls needs a certificate")
        if self.forward_tls and not any(peer.tls for peer in self.destinations.values()):
            raise ValueError("forward_tls is set, but no destination is written as AE@tls://HOST:PORT")
        return self


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that an AE title of NO or a kernel of 010 stays what it is."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def load_config(file: Path | None = None, **options: Any) -> Config:
    """The file's settings, with `options` on top. Paths in the file are relative to its folder."""
    settings = _read(file) if file else {}
    folder = file.absolute().parent if file else Path()
    rules = settings.get("rules")
    for section in (settings, *(rules if isinstance(rules, list) else ())):
        if isinstance(section, dict) and isinstance(model := section.get("model"), str) and model:
            section["model"] = model if model in BUNDLES else str(folder / Path(model).expanduser())
    if options.keys() & LEVEL_KEYS:
        settings = {key: value for key, value in settings.items() if key not in LEVEL_KEYS}
    if "spool" in options:
        options["spool"] = Path(options["spool"]).expanduser().absolute()
    try:
        return Config.model_validate(settings | options, context=folder)
    except ValidationError as invalid:
        raise UsageError("; ".join(map(_explain, invalid.errors()))) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            settings = yaml.load(stream, _TextLoader) or {}
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from error
    except yaml.YAMLError as error:
        hint = '\nPut a pattern that starts with * in quotes: "*thin*".' * ("alias" in str(error))
        raise UsageError(f"{file} is not valid YAML: {error}{hint}") from error
    if not isinstance(settings, dict):
        raise UsageError(f"{file} must hold lines of `setting: value`")
    return settings


def _explain(error: Any) -> str:
    place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in error["loc"])
    if error["type"] == "missing":
        return f"give --{place}, or `{place}` in the config file"
    if error["type"] == "extra_forbidden":
        return f"{place} is not a setting"
    message = error["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
    return f"{place}: {message}" if place else message
