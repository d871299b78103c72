"""ONNX export of a model's network, for slices of any size. docs/export.md says what stays outside it."""

import dataclasses
import io
import json
import os
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor

from monai_psl.denoising import LoadedModel, load
from monai_psl.errors import PslError, UsageError
from monai_psl.io.staging import staged
from monai_psl.models.spec import SECTION
from monai_psl.networks import Denoiser
from monai_psl.noise import make_phantom, measure_noise

OPSET = 18
TOLERANCE_HU = 0.1
# Batch, rows and columns. A graph that had kept the traced size would fail on the others.
_TRACED, _CHECKED = (2, 53, 75), ((1, 128, 128), (3, 97, 42))
_AXES = {
    "image": {0: "batch", 2: "rows", 3: "columns"},
    "noise": {0: "batch", 2: "cell_rows", 3: "cell_columns"},
    "pred": {0: "batch", 2: "rows", 3: "columns"},
}


def export_onnx(
    path: str | os.PathLike, *, model: str | Path | None = None, overwrite: bool = False
) -> float:
    """Write the network to `path`, but only if ONNX Runtime gives PyTorch's values at other sizes.

    Returns:
        The largest difference that was seen, in HU (or grey levels).

    Example:
        >>> export_onnx("cpsl.onnx", model="cpsl")
    """
    path = Path(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Name another file, or replace it with --overwrite.")
    loaded = load(model, device="cpu")
    try:
        graph = _trace(loaded)
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        differences = [_difference(session, loaded.network, _example(loaded, *size)) for size in _CHECKED]
    except Exception as error:  # ONNX Runtime's errors have no common base
        cause = str(error).partition("\n")[0]
        raise PslError(f"{loaded.spec.network} cannot be exported for every size: {cause}") from error
    difference = float(torch.stack(differences).max())
    if not difference <= TOLERANCE_HU:
        raise PslError(f"ONNX Runtime differs from PyTorch by {difference:.2g}, so {path} was not written.")
    with staged([path]) as (draft,):
        draft.write_bytes(graph)
    return difference


def _trace(loaded: LoadedModel) -> bytes:
    inputs, file = _example(loaded, *_TRACED), io.BytesIO()
    # The exporter on torch.export fails on PSLNet, and is ten times as slow. The tracer warns of every
    # test of a shape; running the graph at other sizes is what settles whether one mattered.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            loaded.network,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["pred"],
            dynamic_axes=_AXES,
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue())
    # A dose gain is solved for on each scan, so it is no setting that a caller could apply.
    spec = dataclasses.replace(loaded.spec, strength=1.0) if loaded.spec.strength is None else loaded.spec
    onnx.helper.set_model_props(graph, {SECTION: json.dumps(dataclasses.asdict(spec))})
    return graph.SerializeToString()


def _example(loaded: LoadedModel, batch: int, rows: int, columns: int) -> dict[str, Tensor]:
    """Noisy slices of a phantom, as the network takes them."""
    channels = 2 * loaded.network.context + 1
    clean = make_phantom(channels, max(rows, columns))[:, :rows, :columns]
    noise = torch.randn(batch, *clean.shape, generator=torch.Generator().manual_seed(0))
    image = clean + 30 * noise
    if loaded.spec.domain == "grey":
        image = (image / 4 + 128).clamp(0, 255)
    if not loaded.network.needs_noise:
        return {"image": image}
    return {"image": image, "noise": measure_noise(image[:, channels // 2]).maps()}


@torch.enable_grad()
def _difference(
    session: onnxruntime.InferenceSession, network: Denoiser, inputs: dict[str, Tensor]
) -> Tensor:
    """The largest, in the estimates and in the expected error."""
    feed = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
    theirs = torch.from_numpy(session.run(None, feed)[0])
    # With gradients, a network computes its definition rather than a faster approximation of it.
    ours = network(*(each.clone().requires_grad_() for each in inputs.values())).detach()
    errors = [theirs[:, 0] - ours[:, 0]]
    if network.has_variance:
        errors.append(theirs[:, 1].sqrt() - ours[:, 1].sqrt())
    if network.keeps_lesions:
        errors.append(theirs[:, 2] - ours[:, 2])
    return torch.stack(errors).abs().max()
