"""The network that a training works on, and what its model must record."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import monai.networks.nets
import torch
from monai.bundle import ConfigParser

from monai_psl import networks
from monai_psl.console import Console
from monai_psl.errors import PslError, UsageError
from monai_psl.handlers.model_writer import SCRATCH
from monai_psl.models import ModelSpec, load_weights, weights_hash
from monai_psl.models.building import MONAI_NETS, as_denoiser
from monai_psl.models.spec import FORMAT_VERSION, SECTION, is_plain
from monai_psl.networks.adapters import ResidualAdapter
from monai_psl.networks.psl import MirroredPSL, PhaseDenoiser
from monai_psl.transforms.encoding import InputEncoding
from monai_psl.workflow.caller import calling
from monai_psl.workflow.job import TrainingJob
from monai_psl.workflow.recipe import bundle_configs, saved_recipe


class Trainee:
    """Makes a config's `network_def` a `Denoiser` that repeats the preprocessing, with its starting weights.

    A network other than the bundle's starts from scratch.

    Attributes:
        network: that denoiser, on the job's device. It has `network_def`'s parameters and no others.
        started_from: "scratch", or a name for the starting weights.
        section: the trained model's description, from which inference builds the same network.
        configs: the trained model's configs, by their names in its folder.
        run: what a checkpoint must remember of how the training began.
    """

    def __init__(
        self,
        *,
        job: TrainingJob,
        network_def: torch.nn.Module,
        preprocessing: Callable[[Any], Any] | None = None,
    ) -> None:
        parser = calling(ConfigParser)
        if parser is None:
            raise UsageError("A Trainee is built by a ConfigParser, whose config becomes the model's recipe.")
        if not isinstance(network_def, torch.nn.Module):
            raise UsageError("network_def must be a network, such as {_target_: SegResNet, spatial_dims: 2}.")
        self.job = job
        spec, written = _described(parser, network_def, job.trained_spec)
        try:
            self.network = as_denoiser(network_def, spec.method, spec.scaling)
        except ValueError as error:
            raise UsageError(f"{spec.network} cannot denoise: {error}.") from error
        spec = self._repeating(InputEncoding.of(preprocessing), spec)
        self._draw_first_weights(spec)
        self.started_from = self._load_start(spec)
        self.network.to(job.torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        # A user's own objects are saved as they were written.
        arguments = {
            name: value if is_plain(value) else written[name] for name, value in spec.network_args.items()
        }
        self.section = {"format_version": FORMAT_VERSION, **vars(spec), "network_args": arguments}
        self.configs: dict[Path, str] = bundle_configs(spec.method, saved_recipe(parser.get(), spec.method))
        self.run = {"options": job.carried_options, SECTION: self.section}

    @property
    def from_scratch(self) -> bool:
        return self.started_from == SCRATCH

    def _repeating(self, encoding: InputEncoding, spec: ModelSpec) -> ModelSpec:
        """Networks that take normalized values take the preprocessing's. The others are given HU again."""
        network = self.network
        if not encoding.scaling or not isinstance(network, PhaseDenoiser | ResidualAdapter):
            return spec
        if (network.offset, network.scale) == (encoding.offset, encoding.scale):
            return spec
        network.offset, network.scale = encoding.offset, encoding.scale
        return replace(spec, normalization=encoding.scaling)

    def _draw_first_weights(self, spec: ModelSpec) -> None:
        """From the seed, by way of the description, which proves that inference can build this network."""
        if spec.has_user_parts and spec.network.startswith(MONAI_NETS):
            return  # it may have pretrained weights
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.job.seed)
            rebuilt = spec.build_network()
        if type(rebuilt) is not type(self.network) or _shapes(rebuilt) != _shapes(self.network):
            raise UsageError(
                "The model could not record this network_def. Write it as {_target_: CLASS, NAME: VALUE}."
            )
        self.network.load_state_dict(rebuilt.state_dict())

    def _load_start(self, spec: ModelSpec) -> str:
        job = self.job
        if job.resuming:
            state = job.checkpoint.load()
            if state["recipe"][-1] != _shapes(self.network):
                raise UsageError(
                    f"The checkpoint in {job.checkpoint.path} is of another network. "
                    "Resume with the overlays and overrides that began it."
                )
            self.network.load_state_dict(state["start"])
            return state["started_from"]
        if job.from_scratch:
            return SCRATCH
        same_input = spec.normalization == job.spec.normalization or isinstance(self.network, MirroredPSL)
        if spec.network == job.spec.network and same_input:
            try:
                load_weights(self.network, job.bundle_root)
                return f"weights {weights_hash(job.bundle_root)}"
            except PslError:
                if spec.network_args == job.spec.network_args:
                    raise
                self._draw_first_weights(spec)  # some may have been loaded
        Console(job.quiet).say("This network is not the model's, so it starts from scratch.")
        return SCRATCH


def _described(
    parser: ConfigParser, network: torch.nn.Module, spec: ModelSpec
) -> tuple[ModelSpec, dict[str, Any]]:
    """The description of the config's network, and its arguments as they are written."""
    key = "network_def"
    while isinstance(parser.get(key), str) and parser[key].startswith("@"):
        key = parser[key][1:]
    component = parser.get(key)
    if not isinstance(component, Mapping):
        places = (f"_meta_#{SECTION}#network_args", "model_changes#network_args")
        return spec, {name: value for place in places for name, value in parser.get(place, {}).items()}
    written = {name: value for name, value in component.items() if not name.startswith("_")}
    arguments = {name: parser.get_parsed_content(f"{key}#{name}") for name in written}
    kind, name = type(network), component["_target_"]
    if getattr(monai.networks.nets, kind.__name__, None) is kind:
        name = f"{MONAI_NETS}.{kind.__name__}"
    elif getattr(networks, kind.__name__, None) is kind:
        name = kind.__name__
    elif "." not in name:
        name = f"{kind.__module__}.{kind.__qualname__}"
    normalization = spec.normalization if name == spec.network else "noise"
    return replace(spec, network=name, network_args=arguments, normalization=normalization), written


def _shapes(network: torch.nn.Module) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
