import json
import shutil
from pathlib import Path

import monai.bundle
import pytest
import torch

import monai_psl
from monai_psl.catalog import METADATA_FILE, WEIGHTS_FILE, model_folder
from monai_psl.errors import PslError
from monai_psl.workflow import open_training

TOUCH = "$open('ran', 'w')"


@pytest.fixture
def model():
    return Path(shutil.copytree(model_folder("psl"), "copy"))


def edit(model, top=None, **section):
    metadata = json.loads((model / METADATA_FILE).read_text())
    metadata["monai_psl"].update(section)
    (model / METADATA_FILE).write_text(json.dumps({**metadata, **(top or {})}))


def test_nothing_in_a_models_folder_is_run(model, train, sharp_nifti):
    edit(model, top={"version": TOUCH})
    for config in ("inference.yaml", "train.yaml"):
        (model / "configs" / config).write_text(f"initialize: {TOUCH}")
    monai_psl.denoise(sharp_nifti, "out", model=model)
    trained = train(model=model)
    assert not Path("ran").exists()
    assert not any(TOUCH in path.read_text() for path in (trained / "configs").iterdir())


@pytest.mark.parametrize(
    "recipe",
    [
        {"learning_rate": TOUCH},
        {"loss": {"_target_": "builtins.open", "file": "ran", "mode": "w"}},
        {"loss": {"_target_": "monai_psl.losses.psl.Tensor.__init__"}},
        {"loss": {"_target_": "monai_psl.losses.PSLLoss", "_mode_": "debug"}},
        {"loss": {"_target_": "PerceptualLoss", "spatial_dims": 2}},
        {"loss": "%other.yaml#loss"},
        {"validate": {"handlers": [{"_target_": "CheckpointSaver", "save_dir": "ran", "save_dict": {}}]}},
        {"train#trainer#seed": 1},
    ],
)
def test_a_recipe_with_code_in_it_is_set_aside(model, recipe, capsys):
    (model / "configs/train.yaml").write_text(json.dumps(recipe))
    parser = open_training(model, [], {})
    assert "would run as code" in capsys.readouterr().err
    assert {**parser.get(), "bundle_root": None} == {
        **open_training("psl", [], {}).get(),
        "bundle_root": None,
    }


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"format_version": 3}, "format version 3"),
        ({"method": "../psl"}, "method must be"),
        ({"strength": TOUCH}, "strength must be"),
        ({"normalization": {"offset": 0, "scale": 0}}, "normalization must be"),
        ({"colour": 1}, "no field 'colour'"),
        ({"network": "os.system"}, "user-written"),
        (
            {"network": "monai.networks.nets.FlexibleUNet", "network_args": {"pretrained": True}},
            "user-written",
        ),
        ({"network": "monai.networks.nets.unet.torch.load"}, "user-written"),
        ({"network": "psl"}, "no Denoiser"),
        ({"network_args": {"width": TOUCH}}, "user-written"),
        ({"network_args": {"width": [{"_target_": "print"}]}}, "user-written"),
        ({"network_args": {"width": 10**9}}, "width must be"),
        ({"network_args": {"width": 5}}, "do not fit"),
    ],
)
def test_bad_metadata_is_refused_by_name(model, section, message):
    edit(model, **section)
    with pytest.raises(PslError, match=message):
        monai_psl.load(model)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: torch.save(torch.nn.Linear(1, 1), path),
        lambda path: path.write_bytes(path.read_bytes()[:100]),
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
        Path.unlink,
    ],
)
def test_bad_weights_are_refused_by_name(model, damage):
    damage(model / WEIGHTS_FILE)
    with pytest.raises(PslError, match="model.pt"):
        monai_psl.load(model)


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_a_model_with_user_written_parts_runs_only_as_a_bundle(train, sharp_nifti):
    changes = {
        "network": "tests.workflow.parts.OwnNet",
        "network_args": {"extra": {"_target_": "torch.nn.ReLU"}},
    }
    model = train(from_scratch=True, model_changes=changes)
    with pytest.raises(PslError, match="monai.bundle run"):
        monai_psl.load(model)
    monai.bundle.run(
        config_file="model/configs/inference.yaml", dataset_dir=str(sharp_nifti), output_dir="out"
    )
    assert Path("out", sharp_nifti.name).exists()
