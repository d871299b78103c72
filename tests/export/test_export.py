import re
import shutil
from pathlib import Path

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch

import monai_psl
from monai_psl.catalog import BUNDLES, WEIGHTS_FILE, model_folder
from monai_psl.cli import main
from monai_psl.errors import PslError
from monai_psl.export import export_onnx
from monai_psl.noise import measure_noise, neighbour_indices

ROOT = Path(__file__).parents[2]
POSITIONS_MM = np.arange(4) * 2.0
TOLERANCES_HU = {"cpsl": 0.01, "psl": 0.01, "hybrid": 1.0}  # the hybrid's CPU kernel approximates exp
pytestmark = pytest.mark.filterwarnings("ignore:monai-psl", "ignore:.*torch.jit:DeprecationWarning")


@pytest.fixture(scope="module", params=BUNDLES)
def exported(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert main(["export", "--model", request.param, "-o", str(path)]) == 0
    return request.param, path


def network_inputs(hu, network):
    return hu[neighbour_indices(POSITIONS_MM, network.context)], measure_noise(hu, POSITIONS_MM).maps()


@torch.no_grad()
def test_onnx_runtime_gives_pytorchs_values_at_any_size(exported, sharp_scan):
    name, path = exported
    session, network = onnxruntime.InferenceSession(path), monai_psl.load(name, device="cpu").network
    for rows, columns in ((2, 3), (16, 17), (33, 80), (127, 46)):
        image, noise = network_inputs(sharp_scan.noisy[:, -rows:, 40 : 40 + columns], network)
        (pred,) = session.run(None, {"image": image.numpy(), "noise": noise.numpy()})
        np.testing.assert_allclose(pred, network(image, noise), atol=TOLERANCES_HU[name], rtol=1e-4)


def test_the_documented_steps_around_the_graph_give_the_products_values(exported, sharp_scan):
    name, path = exported
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    exec(snippet, names := {})
    hu = sharp_scan.noisy.numpy()
    expected = monai_psl.denoise(hu, model=name, strength=1, spacing_mm=(2, 0.75, 0.75), precision="float32")
    result = names["denoise_with_onnx"](path, hu, POSITIONS_MM, 0.75)
    np.testing.assert_allclose(result, expected, atol=TOLERANCES_HU[name])


def test_the_file_holds_no_local_path(exported):
    assert str(ROOT).encode() not in exported[1].read_bytes()


@pytest.mark.parametrize(
    ("name", "network", "arguments", "domain"),
    [
        ("psl", "PaperPSLNet", {"width": 2}, "hu"),
        ("hybrid", "PaperHybridFilter", {"bilaterals": [{"sigma_px": 1, "sigma_range": 20}]}, "grey"),
    ],
)
def test_the_papers_networks_export_with_the_image_as_their_one_input(
    name, network, arguments, domain, tmp_path
):
    folder = shutil.copytree(model_folder(name), tmp_path / "model")
    metadata = monai.bundle.ConfigParser.load_config_file(folder / "configs/metadata.json")
    metadata["monai_psl"].update(network=network, network_args=arguments, domain=domain)
    monai.bundle.ConfigParser.export_config_file(metadata, folder / "configs/metadata.json")
    torch.manual_seed(0)
    torch.save(getattr(monai_psl.networks, network)(**arguments).state_dict(), folder / WEIGHTS_FILE)
    export_onnx(tmp_path / "paper.onnx", model=folder)
    inputs = onnxruntime.InferenceSession(tmp_path / "paper.onnx").get_inputs()
    assert [each.name for each in inputs] == ["image"]


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    forward = monai_psl.networks.PSLNet.forward
    monkeypatch.setattr(
        monai_psl.networks.PSLNet,
        "forward",
        lambda self, image, noise: forward(self, image, noise) + float(torch.jit.is_tracing()),
    )
    with pytest.raises(PslError, match="differs from PyTorch by 1"):
        export_onnx(tmp_path / "psl.onnx", model="psl")
    assert list(tmp_path.iterdir()) == []


def test_a_graph_that_keeps_the_traced_size_gets_a_message(tmp_path, monkeypatch):
    def fixed_size(self, image, noise):
        return image.reshape([int(size) for size in image.shape])

    monkeypatch.setattr(monai_psl.networks.PSLNet, "forward", fixed_size)
    with pytest.raises(PslError, match="cannot be exported for every size"):
        export_onnx(tmp_path / "psl.onnx", model="psl")


def test_an_existing_file_is_replaced_only_when_asked(tmp_path, capsys):
    (path := tmp_path / "psl.onnx").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["export", "--model", "psl", "-o", str(path)])
    assert "--overwrite" in capsys.readouterr().err
    assert path.read_text() == "mine"
    assert main(["export", "--model", "psl", "-o", str(path), "--overwrite"]) == 0
    onnxruntime.InferenceSession(path)


@torch.no_grad()
@pytest.mark.parametrize("name", BUNDLES)
def test_monais_ckpt_export_gives_the_trained_network(name, sharp_scan, tmp_path):
    folder, path = model_folder(name), tmp_path / "model.ts"
    monai.bundle.ckpt_export(
        bundle_root=str(folder), config_file=str(folder / "configs/inference.yaml"), filepath=str(path)
    )
    network = monai_psl.load(name, device="cpu").network
    inputs = network_inputs(sharp_scan.noisy[:, :77, :100], network)
    torch.testing.assert_close(
        torch.jit.load(path)(*inputs), network(*inputs), atol=TOLERANCES_HU[name], rtol=1e-4
    )
