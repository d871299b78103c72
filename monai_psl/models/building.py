"""From a network's name and arguments to a `Denoiser`."""

import importlib
import inspect
import pydoc
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from monai_psl import networks
from monai_psl.errors import PslError
from monai_psl.networks.adapters import PSLAdapter, ResidualAdapter

MONAI_NETS = "monai.networks.nets"
_MAX_ARGUMENT, _MAX_PARAMETERS = 4096, 500_000_000


def build_network(name: str, arguments: Mapping[str, Any], method: str, scaling: Mapping[str, float]) -> Any:
    """A new network: one of this package's, one of MONAI's, or a user's own class."""
    try:
        if is_monai_name(name):
            return as_denoiser(_monai_network(name, arguments), method, scaling)
        kind = pydoc.locate(name) if "." in name else getattr(networks, name, None)
        if isinstance(kind, type) and issubclass(kind, networks.Denoiser):
            return kind(**{**arguments, **scaling})
        if "." in name and callable(kind):
            return as_denoiser(kind(**arguments), method, scaling)
    except ImportError as error:
        raise PslError(f"{name} needs a package that is not installed: {error}") from error
    except (TypeError, ValueError, LookupError, RuntimeError, AssertionError, ArithmeticError) as error:
        raise PslError(f"The model's network_args do not suit {name}: {error}") from error
    raise PslError(f"The model's network {name!r} is no Denoiser that is installed here.")


def as_denoiser(network: nn.Module, method: str, scaling: Mapping[str, float]) -> networks.Denoiser:
    """Any image-to-image network, made fit for the method's loss."""
    if isinstance(network, networks.Denoiser):
        return network
    return (PSLAdapter if method == "psl" else ResidualAdapter)(network, **scaling)


def is_monai_name(name: str) -> bool:
    return name.rpartition(".")[0] == MONAI_NETS


def loads_weights(arguments: Mapping[str, Any]) -> bool:
    """Whether these arguments make one of MONAI's networks fetch or unpickle a file."""
    return any(value and "pretrain" in name for name, value in arguments.items())


def _monai_network(name: str, arguments: Mapping[str, Any]) -> nn.Module:
    """The name and arguments may be a stranger's, so they get no further than a 2D network of a sane size."""
    kind = getattr(importlib.import_module(MONAI_NETS), name.rpartition(".")[2], None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise PslError(f"The model's network {name!r} is none of this MONAI's networks.")
    parameters = inspect.signature(kind).parameters
    if (
        "spatial_dims" not in parameters
        or arguments.get("spatial_dims", parameters["spatial_dims"].default) != 2
    ):
        raise ValueError("it must take spatial_dims, and that must be 2")
    if any(abs(number) > _MAX_ARGUMENT for number in _numbers(arguments)):
        raise ValueError(f"a number is over {_MAX_ARGUMENT}")
    arguments = {**({"pretrained": False} if "pretrained" in parameters else {}), **arguments}
    if _count_parameters(kind, arguments) > _MAX_PARAMETERS:
        raise ValueError(f"it would have over {_MAX_PARAMETERS:,} parameters")
    return kind(**arguments)


def _count_parameters(kind: type[nn.Module], arguments: Mapping[str, Any]) -> int:
    """Without allocating them; 0 for the few networks whose constructors need real values."""
    try:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in kind(**arguments).parameters())
    except RuntimeError:
        return 0


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _numbers(item)
