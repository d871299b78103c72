import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch
from monai.transforms import Compose, LoadImage, LoadImaged

import monai_psl
from monai_psl.catalog import BUNDLES, WEIGHTS_FILE, model_folder, overlay_file
from monai_psl.cli import main
from monai_psl.io import find_scan, write_nifti
from monai_psl.noise import measure_noise
from monai_psl.transforms import Denoise, Denoised
from monai_psl.workflow.overrides import users_error
from monai_psl.workflow.recipe import json_twins

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
PSL = model_folder("psl")


def run_bundle(folder, config, run_id=None, **overrides):
    overrides = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    monai.bundle.run(run_id, config_file=str(Path(folder, "configs", config)), **overrides)


def read(path):
    return find_scan(path, include_own_output=True).read()


@pytest.fixture(params=[*BUNDLES, "trained"])
def bundle(request, train):
    if request.param in BUNDLES:
        return model_folder(request.param)
    network = {"_target_": "SegResNet", "spatial_dims": 2, "blocks_down": [1, 1], "blocks_up": [1]}
    return train("store/model", model="cpsl", network_def=network, iterations=1).absolute()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_monais_tools_work_on_a_bundle(bundle, sharp_scan):
    configs, expected = bundle / "configs", monai_psl.load(bundle, device="cpu").network
    files = {"meta_file": str(configs / "metadata.json"), "config_file": str(configs / "inference.yaml")}
    for config, kind in (("train.yaml", "train"), ("inference.yaml", "infer")):
        workflow = monai.bundle.ConfigWorkflow(str(configs / config), workflow_type=kind)
        workflow.initialize()
        assert workflow.check_properties() == []
    assert {path.name for path in Path().iterdir()} <= {"store"}
    monai.bundle.verify_net_in_out("network_def", **files)
    # MONAI downloads its schema unless the file is there.
    Path("schema.json").write_text(json.dumps({"required": ["version", "network_data_format"]}))
    monai.bundle.verify_metadata(files["meta_file"], "schema.json")
    monai.bundle.ckpt_export(filepath="model.ts", ckpt_file=str(bundle / WEIGHTS_FILE), **files)
    image = sharp_scan.noisy[:1, None, :70, :50]
    inputs = image, measure_noise(image[0]).maps()
    loaded = [
        monai.bundle.load(bundle.name, bundle_dir=bundle.parent, workflow_type=kind, device="cpu")
        for kind in ("train", "inference")
    ]
    for network in (*loaded, torch.jit.load("model.ts")):
        torch.testing.assert_close(network.eval()(*inputs)[:, 0], expected(*inputs)[:, 0], atol=1, rtol=0)


@pytest.mark.parametrize("name", BUNDLES)
def test_the_shipped_bundles_agree_with_each_other_and_their_json(name):
    configs = model_folder(name) / "configs"
    assert (model_folder(name) / WEIGHTS_FILE).stat().st_size < 5e6
    texts = {path: path.read_text() for path in configs.glob("*.yaml")}
    assert all(f"shipped: {name}," in text for text in texts.values())
    for shared in ("inference.yaml", "evaluate.yaml"):
        assert (
            texts[configs / shared].replace(f"shipped: {name}", "shipped: psl")
            == (PSL / "configs" / shared).read_text()
        )
    for path, text in json_twins(texts).items():
        assert path.read_text() == text, "run scripts/bundle_json.py"


def test_a_plain_parser_trains_and_infers_without_any_hook(sharp_nifti):
    def run(config, engine, **options):
        parser = monai.bundle.ConfigParser()
        parser.read_config(config)
        parser.update({"dataset_dir": str(sharp_nifti), **options})
        parser.get_parsed_content(engine).run()

    run(PSL / "configs/train.yaml", "train#trainer", output_dir="model", iterations=1, mlflow=False)
    with pytest.raises(RuntimeError) as refused:
        run("model/configs/inference.yaml", "evaluator", output_dir="out")
    assert "Set bundle_root" in str(refused.value.__cause__)
    run("model/configs/inference.yaml", "evaluator", output_dir="out", bundle_root="model")
    assert read("out").std() < read(sharp_nifti).std()


@pytest.mark.parametrize("name", ["case#2", "a::b", "$x", "@x"])
def test_a_folder_is_the_one_that_was_named(name, sharp_nifti):
    Path(name).mkdir()
    shutil.copy(sharp_nifti, name)
    run_bundle(PSL, "inference.yaml", dataset_dir=name, output_dir=f"./{name}-out")
    assert Path(f"{name}-out", sharp_nifti.name).exists()


def test_monais_command_line_keeps_a_hash_and_ends_on_one_message():
    Path("case").mkdir()
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", PSL / "configs/inference.yaml"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    ended = subprocess.run(
        [*command, "--dataset_dir", "case#2"], capture_output=True, text=True, env=environment
    )
    assert ended.returncode == 2
    assert ended.stderr.splitlines()[-1].startswith("Error: case#2 does not exist")
    assert "Traceback" not in ended.stderr


@pytest.mark.filterwarnings("ignore:monai-psl")
@pytest.mark.parametrize("name", BUNDLES)
def test_every_interface_gives_the_same_pixels(name, sharp_scan, sharp_nifti):
    run_bundle(
        model_folder(name), "inference.yaml", "inference", dataset_dir=sharp_nifti, output_dir="bundle"
    )
    expected = read("bundle")
    assert not np.array_equal(expected, sharp_scan.noisy)
    assert main(["denoise", str(sharp_nifti), "-o", "cli", "--model", name]) == 0
    monai_psl.denoise(sharp_nifti, "api", model=name)
    loaded = LoadImage()(sharp_nifti)
    composed = Compose([LoadImaged("image", ensure_channel_first=True), Denoised("image", name)])
    transformed = composed({"image": sharp_nifti})["image"]
    assert torch.equal(transformed.affine, loaded.affine)
    for result in (
        read("cli"),
        read("api"),
        monai_psl.denoise(sharp_scan.noisy.numpy(), model=name, spacing_mm=(2, 0.75, 0.75)),
        monai_psl.denoise(loaded, model=name).numpy().T,
        transformed.numpy()[0].T,
    ):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor, monai.data.MetaTensor])
def test_the_transform_keeps_a_slices_type(kind, sharp_scan):
    image = kind(sharp_scan.noisy[:1].numpy())
    denoised = Denoise("psl")(image)
    assert (type(denoised), denoised.shape, denoised.dtype) == (type(image), image.shape, image.dtype)


def test_a_moved_model_trains_and_then_infers(sharp_dicom):
    run_bundle(
        PSL, "train.yaml", "training", dataset_dir=sharp_dicom, output_dir="a#1", iterations=1, mlflow="false"
    )
    assert not Path("mlflow.db").exists()
    assert not any(str(sharp_dicom) in path.read_text() for path in Path("a#1/configs").iterdir())
    shutil.move("a#1", "moved")
    run_bundle("moved", "train.yaml", dataset_dir=sharp_dicom, output_dir="again", iterations=1, mlflow=False)
    shutil.rmtree("moved")
    run_bundle("again", "inference.yaml", dataset_dir=sharp_dicom, output_dir="out")
    assert read("out").std() < read(sharp_dicom).std()


def test_the_papers_overlay_gives_a_model_that_the_command_line_runs(sharp_nifti):
    monai.bundle.run(
        config_file=[str(PSL / "configs/train.yaml"), str(overlay_file("psl_paper"))],
        dataset_dir=str(sharp_nifti),
        output_dir="paper",
        iterations=2,
        mlflow=False,
        **{"model_changes#network_args#width": 2},
    )
    assert main(["denoise", str(sharp_nifti), "-o", "out", "--model", "paper"]) == 0
    assert type(monai_psl.load("paper").network).__name__ == "PaperPSLNet"


def test_the_evaluate_config_scores_against_references(sharp_scan, sharp_nifti):
    write_nifti(sharp_scan.clean, Path("full", sharp_nifti.name), pixel_mm=0.75, step_mm=2.0)
    run_bundle(PSL, "evaluate.yaml", dataset_dir=sharp_nifti.parent, reference_dir="full", output_dir="out")
    (scan,) = json.loads(Path("out/report/metrics.json").read_text())["scans"]
    assert scan["isnr_db"] > 3


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("train.yaml", {"minuts": 1}, "'minuts'. Did you mean 'minutes'?"),
        ("train.yaml", {"strength": 0.5}, "'strength'"),
        ("train.yaml", {"train#datset": 1}, "'train#datset'"),
        ("train.yaml", {"train#dataset#batchsize": 1}, "batchsize"),
        ("train.yaml", {"model_changes#strenght": 1}, "strenght"),
        ("train.yaml", {"network_def": "$torch.nn.Conv2d(1, 1, 1)"}, "could not record"),
        ("train.yaml", {"network_def": {"_target_": "SegResNet"}}, "spatial_dims: 2"),
        ("train.yaml", {"output_dir": "$x"}, "write './$x'"),
        ("train.yaml", {"minutes": "soon"}, "minutes must be a positive number"),
        ("train.yaml", {"dataset_dir": 202401}, "looks like a number"),
        ("train.yaml", {"dataset_dir": "."}, "Found no usable CT scan"),
        ("inference.yaml", {"output_dir": "out"}, "--dataset_dir"),
        ("inference.yaml", {"dataset_dir": "."}, "--output_dir"),
        ("inference.yaml", {"overwrite": "maybe"}, "true or false"),
    ],
)
def test_a_wrong_override_gets_one_message_that_names_it(config, overrides, message):
    with pytest.raises(RuntimeError) as stopped:
        run_bundle(PSL, config, **overrides)
    assert message in str(users_error(stopped.value))
    assert list(Path().iterdir()) == []
