"""Whether a recipe from someone else's model is safe to train with."""

import functools
import json
import pydoc
import re
from collections.abc import Iterator, Mapping
from typing import Any

from monai.bundle import ComponentLocator

from monai_psl.catalog import BUNDLES, OVERLAYS, model_folder
from monai_psl.workflow.recipe import TRAIN_CONFIG, read_config

# Classes in these modules compute, and touch no file and no network.
_HARMLESS_MODULES = (
    "monai.data.dataloader",
    "monai.handlers.lr_schedule_handler",
    "monai.handlers.stats_handler",
    "monai.handlers.validation_handler",
    "monai.losses.",
    "monai.transforms.compose",
    "monai.transforms.croppad.",
    "monai.transforms.intensity.",
    "monai.transforms.spatial.",
    "monai_psl.data.held_out",
    "monai_psl.data.patches",
    "monai_psl.data.teaching",
    "monai_psl.engines.batches",
    "monai_psl.engines.trainer",
    "monai_psl.engines.validator",
    "monai_psl.evaluation.noise2void",
    "monai_psl.handlers.averaging",
    "monai_psl.handlers.schedules",
    "monai_psl.losses.",
    "monai_psl.optimizers",
    "monai_psl.transforms.",
    "torch.nn.modules.loss",
    "torch.optim.",
)
_DOWNLOADING_MODULES = ("monai.losses.perceptual",)
_HARMLESS_EXPRESSIONS = ("$@network.parameters()",)
_PLAIN_KEY = re.compile(r"[A-Za-z]\w*|_target_|_disabled_|_desc_")
# Looking a name up imports it, so only names in these packages are looked up.
_PUBLIC_NAME = re.compile(
    r"(monai\.(data|handlers|losses|transforms)|torch\.(nn|optim|optim\.lr_scheduler)"
    r"|monai_psl\.(data|engines|evaluation\.noise2void|handlers|losses|optimizers|transforms))\.[A-Z]\w*"
)
_NUMBER = re.compile(r"(?<![\w.])\d[\d.]*(e-?\d+)?")
_MAX_ITEMS = 5000


def first_untrusted(part: Any) -> str | None:
    """The first thing in part of a config that could run as a stranger's code, if there is one.

    Trusted are plain values, references, harmless classes, and whatever the shipped configs hold themselves,
    with any numbers.
    """
    waiting = [part]
    for _ in range(_MAX_ITEMS):  # a few lines of YAML can stand for billions of items
        if not waiting:
            return None
        item = waiting.pop()
        if isinstance(item, str):
            if item.startswith(("$", "%")) and _NUMBER.sub("0", item) not in _shipped_parts():
                return item
        elif isinstance(item, list):
            waiting += item
        elif isinstance(item, Mapping):
            target = item.get("_target_")
            if "_target_" in item and not _is_harmless(target):
                if (
                    all(isinstance(value, str | int | float) for value in item.values())
                    and _text(item) in _shipped_parts()
                ):
                    continue
                return str(target)
            if odd := [key for key in item if not _PLAIN_KEY.fullmatch(str(key))]:
                return str(odd[0])
            waiting += item.values()
    return "more items than any recipe needs"


def _is_harmless(target: Any) -> bool:
    if not isinstance(target, str):
        return False
    if target.isidentifier() and isinstance(home := _locator().get_component_module_name(target), str):
        target = f"{home}.{target}"
    elif not _PUBLIC_NAME.fullmatch(target):
        return False
    found = pydoc.locate(target)
    module = found.__module__ if isinstance(found, type) else ""
    return module.startswith(_HARMLESS_MODULES) and not module.startswith(_DOWNLOADING_MODULES)


@functools.cache
def _locator() -> ComponentLocator:
    return ComponentLocator()


@functools.cache
def _shipped_parts() -> frozenset[str]:
    files = [*(model_folder(name) / TRAIN_CONFIG for name in BUNDLES), *OVERLAYS.glob("*.yaml")]
    return frozenset(
        [*_HARMLESS_EXPRESSIONS, *(text for file in files for text in _parts(read_config(file)))]
    )


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield _NUMBER.sub("0", value)
    elif isinstance(value, Mapping | list):
        yield _text(value)
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(item)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, skipkeys=True)
