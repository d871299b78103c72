import json
import shutil
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch
from torch.nn import functional

import monai_psl
from monai_psl.cli import main
from monai_psl.io import find_scan
from monai_psl.noise import MAP_CHANNELS
from monai_psl.workflow import build, open_training

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
RELEASED = Path(__file__).with_name("format_1")
LOSSES = {
    "cpsl": "LesionKeepingLoss",
    "psl": "PSLLoss",
    "psl_paper": "PSLLoss",
    "noise2void": "BlindSpotLoss",
    "hybrid_paper": "TeachingLoss",
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_network_gives_what_it_gave_in_its_release(name):
    saved = torch.load(RELEASED / "outputs.pt")
    image = saved["image"].clamp(0, 255) if name == "hybrid_paper" else saved["image"]
    noise = functional.pad(saved["noise"], (0, 0, 0, 0, 0, MAP_CHANNELS - saved["noise"].shape[1]))
    with torch.no_grad():
        estimate = monai_psl.load(RELEASED / name, device="cpu").network(image, noise)[:, 0]
    torch.testing.assert_close(estimate, saved[name], atol=0.05, rtol=0)


@pytest.mark.parametrize("name", LOSSES)
def test_a_model_trains_further_by_its_own_recipe(name, sharp_nifti, capsys):
    source = {} if name == "hybrid_paper" else {"dataset_dir": sharp_nifti}
    options = {**source, "output_dir": "model", "iterations": 1, "mlflow": False}
    (trainer := build(open_training(RELEASED / name, [], options), "train#trainer")).run()
    assert type(trainer.loss_function).__name__ == LOSSES[name]
    assert "would run as code" not in capsys.readouterr().err
    assert monai_psl.load("model").spec == monai_psl.load(RELEASED / name).spec


def test_old_configs_ask_for_an_upgrade_and_then_give_the_same_pixels(sharp_nifti):
    model = shutil.copytree(RELEASED / "psl", Path("model"))
    paths = {
        "config_file": "model/configs/inference.yaml",
        "dataset_dir": str(sharp_nifti),
        "output_dir": "after",
    }
    with pytest.raises(RuntimeError) as refused:
        monai.bundle.run(**paths)
    assert str(refused.value.__cause__).endswith(f"monai-psl upgrade {model.absolute()}")
    monai_psl.denoise(sharp_nifti, "before", model=model)
    assert [main(["upgrade", "model"]) for _ in range(2)] == [0, 0]
    monai.bundle.run(**paths)
    before, after = (find_scan(path, include_own_output=True).read() for path in ("before", "after"))
    np.testing.assert_array_equal(after, before)
    assert str(monai_psl.load(model).level) == "strength 0.7"
    assert (model / "configs/format-1/train.yaml").read_bytes() == (
        RELEASED / "psl/configs/train.yaml"
    ).read_bytes()
    workflow = monai.bundle.create_workflow(config_file="model/configs/train.yaml")
    assert (workflow.trainer.loss_function.laplace_scale_hu, workflow.train_dataset.patch_px) == (45, 32)


def test_a_checkpoint_resumes(sharp_nifti, capsys):
    shutil.copytree(RELEASED / "unfinished", "model")
    monai_psl.train(sharp_nifti, "model", resume=True, mlflow=False, **{"train#dataset#patch_px": 32})
    assert "Resuming at iteration 10" in capsys.readouterr().err
    metadata = json.loads(Path("model/configs/metadata.json").read_text())
    assert (metadata["training"]["iterations"], metadata["monai_psl"]["network"]) == (16, "CPSLNet")
    assert monai_psl.load("model").spec.strength == 0.84
