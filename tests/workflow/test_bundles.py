import json
import shutil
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
from monai_psl.transforms import Denoise, Denoised

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
PSL = model_folder("psl")


def run_bundle(folder, config, run_id=None, **overrides):
    overrides = {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}
    monai.bundle.run(run_id, config_file=str(Path(folder, "configs", config)), **overrides)


def read(path):
    return find_scan(path, include_own_output=True).read()


@pytest.mark.parametrize("name", BUNDLES)
def test_each_bundle_passes_monais_checks(name):
    configs = model_folder(name) / "configs"
    for config, kind in (("train.yaml", "train"), ("inference.yaml", "infer")):
        workflow = monai.bundle.ConfigWorkflow(str(configs / config), workflow_type=kind)
        workflow.initialize()
        assert workflow.check_properties() == []
    monai.bundle.verify_net_in_out(
        "network_def", str(configs / "metadata.json"), str(configs / "inference.yaml")
    )
    assert list(Path().iterdir()) == []
    assert (model_folder(name) / WEIGHTS_FILE).stat().st_size < 5e6
    for shared in ("inference.yaml", "evaluate.yaml"):
        assert (configs / shared).read_text() == (PSL / "configs" / shared).read_text()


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
        ("train.yaml", {"model_changes": {"network_args": {"width": 8}}}, "from scratch"),
        ("train.yaml", {"minutes": "soon"}, "minutes must be a positive number"),
        ("train.yaml", {"dataset_dir": 202401}, "looks like a number"),
        ("train.yaml", {"dataset_dir": "."}, "Found no usable CT scan"),
        ("inference.yaml", {"output_dir": "out"}, "--dataset_dir"),
        ("inference.yaml", {"dataset_dir": "."}, "--output_dir"),
        ("inference.yaml", {"overwrite": "maybe"}, "true or false"),
    ],
)
def test_a_wrong_override_gets_one_message_that_names_it(config, overrides, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        run_bundle(PSL, config, **overrides)
    assert stopped.value.code != 0
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []
