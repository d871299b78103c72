"""Writing a trained model as a complete bundle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from monai_psl import __version__
from monai_psl.catalog import METADATA_FILE, WEIGHTS_FILE, model_folder
from monai_psl.errors import PslError
from monai_psl.models.folder import read_json, tensor_bytes, write_files
from monai_psl.models.spec import SECTION
from monai_psl.networks import Denoiser
from monai_psl.noise import CELL_PX, MAP_CHANNELS

CARD_FILE, LICENSE_FILE = Path("docs/README.md"), Path("LICENSE")
_MADE_BY = "Made by monai-psl"


@dataclass(frozen=True)
class TrainingRecord:
    """What a training did. It names no scan, so it may travel with the model.

    Attributes:
        gain_db, gain_uncertainty_db: of the best trained weights over the starting ones.
        kept_start: whether the model has the starting weights, and not those.
        noise_removed_percent, hu_shift: of the model's weights, at strength 1, in held-out soft tissue.
        verdict: all that in words.
    """

    data: str
    started_from: str
    iterations: int
    minutes: float
    seed: int
    gain_db: float
    gain_uncertainty_db: float
    kept_start: bool
    noise_removed_percent: float
    hu_shift: float
    verdict: str


def write_model(
    folder: Path,
    section: Mapping[str, Any],
    network: Denoiser,
    configs: Mapping[Path, str],
    record: TrainingRecord,
) -> list[Path]:
    """Write the bundle, and return its files' names. The weights come last, and mark it complete.

    Args:
        section: the model's description, for its metadata.
        configs: the text of each config, by its name in the folder.
    """
    shipped = model_folder(section["method"])
    metadata = read_json(shipped / METADATA_FILE)
    if section["network"] != metadata[SECTION]["network"]:
        metadata["description"] = f"{section['network']}, trained by the {section['method']} bundle."
    metadata.update(
        monai_version=version("monai"),
        pytorch_version=torch.__version__.partition("+")[0],
        numpy_version=version("numpy"),
        required_packages_version={"monai-psl": __version__},
        data_source=f"{record.data}; started from {record.started_from}",
        training=vars(record),
    )
    metadata[SECTION] = dict(section)
    _describe_channels(metadata, network)
    contents: dict[Path, str | bytes] = {**configs, METADATA_FILE: json.dumps(metadata, indent=2) + "\n"}
    # A licence or a page of the user's own stays as it is.
    if _is_free_for(folder / LICENSE_FILE, shipped / LICENSE_FILE):
        contents[LICENSE_FILE] = (shipped / LICENSE_FILE).read_bytes()
    if _is_free_for(folder / CARD_FILE, shipped / CARD_FILE, _MADE_BY):
        contents[CARD_FILE] = _model_card(section, record)
    contents[WEIGHTS_FILE] = tensor_bytes({k: v.cpu().contiguous() for k, v in network.state_dict().items()})
    write_files({folder / name: content for name, content in contents.items()})
    return list(contents)


def holds_a_model(folder: Path) -> bool:
    """Whether the folder's metadata is this package's."""
    try:
        metadata = read_json(folder / METADATA_FILE)
    except PslError:
        return False
    return isinstance(metadata, dict) and SECTION in metadata


def _is_free_for(path: Path, shipped: Path, mark: str | None = None) -> bool:
    if not path.exists():
        return True
    content = path.read_bytes()
    return content == shipped.read_bytes() or (mark is not None and mark.encode() in content)


@torch.no_grad()
def _describe_channels(metadata: dict[str, Any], network: Denoiser) -> None:
    """Mend what the shipped bundle says of its own network's input and output."""
    like, slices = next(network.parameters()), 2 * network.context + 1
    pred = network.eval()(
        like.new_zeros(1, slices, 64, 64), like.new_ones(1, MAP_CHANNELS, *[64 // CELL_PX] * 2)
    )
    image_format, pred_format = (
        metadata["network_data_format"][side][key] for side, key in (("inputs", "image"), ("outputs", "pred"))
    )
    if image_format["num_channels"] != slices:
        names = [f"the slice at an offset of {index - network.context}" for index in range(slices)]
        image_format.update(num_channels=slices, channel_def=dict(enumerate(names)))
    if pred_format["num_channels"] != pred.shape[1]:
        names = ["estimate", *["its error variance"] * network.has_variance]
        names += ["for the loss"] * (pred.shape[1] - len(names))
        pred_format.update(num_channels=pred.shape[1], channel_def=dict(enumerate(names)))
    if metadata[SECTION]["domain"] == "grey":
        metadata.update(name="Denoising of grey-level images", task="Denoising of 8-bit grey-level images")
        for described in (image_format, pred_format):
            described.update(format="magnitude", modality="n/a", value_range=[0, 255])


def _model_card(section: Mapping[str, Any], record: TrainingRecord) -> str:
    return f"""# A trained `{section["method"]}` denoiser

{_MADE_BY} {__version__}. For research only: this is not a medical device.

| | |
|---|---|
| Network | `{section["network"]}` |
| Input | {"CT in Hounsfield units" if section["domain"] == "hu" else "Grey levels"} |
| Trained on | {record.data} |
| Started from | {record.started_from} |
| Budget | {record.iterations} iterations in {record.minutes:.1f} minutes, seed {record.seed} |
| Noise removed at strength 1 | {record.noise_removed_percent:.0f}% |
| Shift of the mean | {record.hu_shift:+.2f} |

{record.verdict} The figures are from held-out parts of the training data.
A model that started from other weights owes the credits in their model card too.

## Use

    monai-psl denoise SCANS -o OUT --model THIS_FOLDER
    python -m monai.bundle run inference --config_file THIS_FOLDER/configs/inference.yaml \\
        --dataset_dir SCANS --output_dir OUT

## Limits

Any denoiser can weaken faint, small structures. Check the results on scans unlike the training data.
"""
