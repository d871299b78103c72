import errno
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import monai_psl
from monai_psl.catalog import WEIGHTS_FILE, model_folder
from monai_psl.cli import main
from monai_psl.errors import PslError, UsageError
from monai_psl.evaluation import compute_isnr
from monai_psl.io import write_nifti
from monai_psl.transforms import FourPhased, NormalizeHUd, RandPadCropd
from monai_psl.workflow import build, open_training
from tests.workflow.parts import interrupt_at

UNET = {
    "_target_": "UNet",
    "spatial_dims": 2,
    "in_channels": 1,
    "out_channels": 1,
    "channels": [8, 8],
    "strides": [2],
}


def weights(folder):
    return torch.cat([tensor.flatten() for tensor in torch.load(Path(folder) / WEIGHTS_FILE).values()])


def record(folder):
    return json.loads((Path(folder) / "configs/metadata.json").read_text())["training"]


def trainer_of(model, source, overlays=(), **overrides):
    options = {"dataset_dir": source, "output_dir": "model", "mlflow": False, **overrides}
    return build(open_training(model, overlays, options), "train#trainer")


def gain_db(model, scan):
    denoised = monai_psl.denoise(scan.noisy[:, :101, :83], model=model, strength=1)
    return compute_isnr(*(image[:, :101, :83].numpy() for image in (denoised, scan.clean, scan.noisy)))


def test_training_learns_and_a_seed_repeats_it(train, capsys):
    before = torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (
            train(f"m{i}", from_scratch=True, seed=seed) for i, seed in enumerate((1, 1, 2))
        )
    assert record(first)["gain_db"] > 0
    assert record(first)["iterations"] == 6
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))
    assert torch.equal(torch.get_rng_state(), before)
    assert "gain over the starting weights: +" in capsys.readouterr().err


def test_a_budget_in_minutes_ends_training(train):
    assert record(train(iterations=None, minutes=1e-6))["iterations"] == 1


@pytest.mark.parametrize("rate", [0.1, 1e-7])
def test_weights_that_are_not_surely_better_are_not_kept(train, capsys, rate):
    assert torch.equal(weights(train(learning_rate=rate)), weights(model_folder("psl")))
    assert record("model")["kept_start"]
    assert "keeps the weights that it started from" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overlays", "overrides"), [([], {}), (["psl_paper"], {"model_changes#network_args#width": 2})]
)
def test_psl_samples_reach_the_network_through_the_three_transforms(sharp_nifti, overlays, overrides):
    trainer = trainer_of("psl", sharp_nifti, overlays, iterations=1, **overrides)
    steps, seen = trainer.loader.dataset.transform.transforms, []
    assert [type(step) for step in steps] == [NormalizeHUd, RandPadCropd, FourPhased]
    trainer.network.register_forward_pre_hook(
        lambda network, inputs: seen.extend(inputs[:1] * network.training)
    )
    trainer.run()
    assert torch.equal(seen[0].cpu(), trainer.state.batch["image"])
    assert seen[0].shape[1] == 4
    assert 0 < seen[0].mean() < 1


def test_the_papers_overlay_is_its_recipe(sharp_nifti):
    trainer = trainer_of(None, sharp_nifti, ["psl_paper"])
    assert type(trainer.optimizer) is torch.optim.Adam
    assert (trainer.budget.minutes, trainer.budget.iterations) == (None, 100_000)
    (schedule,) = (handler.schedule for handler in trainer.handlers if hasattr(handler, "schedule"))
    rates = [trainer.learning_rates[0] * schedule(i / 100_000) for i in (0, 49_999, 50_000, 75_000)]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5, 1e-6])
    assert next(iter(trainer.loader))["image"].shape == (1, 4, 64, 64)
    pad_crop = trainer.loader.dataset.transform.transforms[1]
    assert (trainer.network.offset, trainer.network.scale) == (1000, 2000)
    assert (pad_crop.shifter.pad_px, pad_crop.values[0]) == (16, 0)
    with pytest.raises(UsageError, match="--model psl"):
        trainer_of("cpsl", sharp_nifti, ["psl_paper"])


@pytest.mark.parametrize("model", ["cpsl", "psl", "hybrid"])
def test_one_line_swaps_in_a_network_of_monais(train, sharp_scan, model):
    Path("unet.yaml").write_text(yaml.safe_dump({"network_def": UNET}))
    train(
        model=model,
        overlays=["unet.yaml"],
        iterations=30,
        learning_rate=0.02,
        **{"train#trainer#max_epochs": 1},
    )
    assert monai_psl.load("model").spec.network == "monai.networks.nets.UNet"
    assert gain_db("model", sharp_scan) > 1
    assert record(train("again", model="model", iterations=1))["started_from"].startswith("weights")


@pytest.mark.parametrize("network", [{}, {"network_def": UNET}])
def test_inference_repeats_a_normalization_that_training_added(sharp_nifti, sharp_scan, network):
    added = [{"_target_": "monai_psl.transforms.NormalizeHUd", "keys": "image", "offset": 20, "scale": 100}]
    trainer = trainer_of(
        "hybrid", sharp_nifti, iterations=1, **network, **{"+train#preprocessing#transforms": added}
    )
    trainer.run()
    assert trainer.state.batch["image"].abs().max() < 40 < trainer.state.output["image"].abs().max()
    loaded, slices = monai_psl.load("model", device="cpu"), sharp_scan.noisy[:1, None]
    assert loaded.spec.scaling == ({"offset": 20, "scale": 100} if network else {})
    torch.testing.assert_close(loaded.network(slices), trainer.network.cpu().eval()(slices))


def test_stock_handlers_work_beside_ours_or_in_their_place(train, capsys):
    stock = [
        {"_target_": "StatsHandler", "name": "stats"},
        {
            "_target_": "CheckpointSaver",
            "save_dir": "saved",
            "save_dict": {"net": "@network"},
            "save_final": True,
        },
    ]
    best = [{**stock[1], "save_final": False, "save_key_metric": True, "key_metric_filename": "best.pt"}]
    train(**{"train#handlers": stock, "validate#handlers": best})
    assert "Iter: 2/2 -- loss" in capsys.readouterr().out
    assert len(list(Path("saved").iterdir())) == 2
    assert record("model")["iterations"] == 6


@pytest.mark.parametrize("model", ["cpsl", "psl"])
def test_references_train_and_validate(train, sharp_scan, capsys, model):
    reference = write_nifti(sharp_scan.clean, "full.nii", pixel_mm=0.75, step_mm=2.0)
    train(model=model, reference=reference, from_scratch=True, iterations=12)
    assert "Measured gain" in capsys.readouterr().err
    assert record("model")["gain_db"] > 0.1
    assert "full.nii" not in Path("model/configs/train.yaml").read_text()
    with pytest.raises(PslError, match="one grid"):
        train("other", reference=write_nifti(sharp_scan.clean[:2], "short.nii", pixel_mm=0.75))


def test_a_stock_loss_compares_the_estimate_with_the_target(sharp_nifti):
    trainer = trainer_of("hybrid", sharp_nifti, iterations=1, loss={"_target_": "torch.nn.L1Loss"})
    trainer.run()
    pred, label = (trainer.state.output[key] for key in ("pred", "label"))
    torch.testing.assert_close(
        trainer.state.output["loss"], ((pred - label[:, :1]).abs() * (label[:, 1:2] > 0)).mean()
    )


def test_monais_early_stopping_ends_a_training_with_its_model(train):
    stop = {"_target_": "EarlyStopHandler", "patience": 1, "score_function": "$lambda evaluator: 0"}
    assert record(train(**{"validate#handlers": [stop]}))["iterations"] == 4


def test_a_models_recipe_and_edits_to_it_are_used(train, sharp_nifti):
    train(overlays=["noise2void"], iterations=1, **{"model_changes#network_args#width": 2})
    recipe = yaml.safe_load((path := Path("model/configs/train.yaml")).read_text())
    recipe["learning_rate"] = 0.0123
    recipe["train"]["preprocessing"]["transforms"] = [{"_target_": "RandFlipd", "keys": "image"}]
    path.write_text(yaml.safe_dump(recipe))
    trainer = trainer_of("model", sharp_nifti, output_dir="again", iterations=1)
    trainer.run()
    assert (trainer.learning_rates, type(trainer.loss_function).__name__) == ([0.0123], "BlindSpotLoss")
    assert (trainer.loader.batch_size, len(trainer.loader.dataset.transform.transforms)) == (2, 1)


def test_the_command_lines_defaults_leave_an_overlay_alone(sharp_nifti, capsys):
    Path("empty.yaml").write_text("# nothing yet\n")
    Path("mine.yaml").write_text("mlflow: false\nquiet: true\niterations: 1\nlearning_rate: 1e-3")
    overlays = ["--overlay", "empty.yaml", "--overlay", "mine.yaml"]
    assert main(["train", str(sharp_nifti), "-o", "model", "--model", "psl", *overlays]) == 0
    assert not Path("mlflow.db").exists()
    assert capsys.readouterr().err == ""


def test_a_path_is_taken_as_meant(train, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert train("~/$a#b::%c", iterations=1) == tmp_path / "home/$a#b::%c"
    assert [path.name for path in Path().iterdir()] == ["home"]
    with pytest.raises(UsageError, match="empty"):
        train("")
    assert record(train("~/again", model="~/$a#b::%c", iterations=1))["iterations"] == 1


def test_a_wrong_recipe_leaves_no_checkpoint_in_the_way(train):
    with pytest.raises(UsageError, match="Choose another loss"):
        train(model="hybrid", loss={"_target_": "monai_psl.losses.PSLLoss", "laplace_scale_hu": 1})
    with pytest.raises(UsageError, match="RandFlipd failed on a sample of image"):
        train(**{"+train#preprocessing#transforms": [{"_target_": "RandFlipd", "keys": "img"}]})
    assert list(Path("model").iterdir()) == []


def test_divergence_stops_and_keeps_a_good_checkpoint(train):
    with pytest.raises(PslError, match="diverged"):
        train(learning_rate=1e6)
    assert not Path("model", WEIGHTS_FILE).exists()
    assert record(train(resume=True, learning_rate=1e-4))["iterations"] == 6
    assert weights("model").isfinite().all()


def test_a_resumed_training_keeps_its_network_and_budget(train, capsys):
    with pytest.raises(KeyboardInterrupt):
        train(network_def=UNET, **interrupt_at(5))
    with pytest.raises(UsageError, match="--resume"):
        train()
    folder = train(resume=True, iterations=None, model=None)
    assert "Resuming at iteration 4" in capsys.readouterr().err
    assert (record(folder)["iterations"], record(folder)["started_from"]) == (6, "scratch")
    assert not (folder / "checkpoint").exists()
    finished = weights(folder)
    assert torch.equal(weights(train(resume=True)), finished)


@pytest.mark.parametrize("room", [0, 1, 2, 7])
def test_a_full_disk_gets_a_message_and_resuming_then_works(train, monkeypatch, room):
    write_bytes, writes = Path.write_bytes, []

    def until_full(path, content):
        writes.append(path)
        if len(writes) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", until_full)
        with pytest.raises(PslError, match="Cannot write to model.*No space"):
            train(iterations=2)
    assert record(train(iterations=2, resume=True))["iterations"] == 2


def test_nothing_is_replaced_unasked(train):
    train(iterations=1)
    with pytest.raises(UsageError, match="finished model"):
        train()
    train(overwrite=True, model="model", iterations=1)
    mine = [Path("project", name) for name in ("LICENSE", "docs/README.md", "checkpoint/notes.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    with pytest.raises(UsageError, match="LICENSE"):
        train("project")
    for _ in range(2):
        train("project", overwrite=True, iterations=1)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    for name in ("checkpoint/state.pt", "configs/train.yaml"):
        shutil.rmtree("theirs", ignore_errors=True)
        Path("theirs", name).parent.mkdir(parents=True)
        Path("theirs", name).write_text("mine")
        with pytest.raises(UsageError, match="would be replaced"):
            train("theirs", overwrite=True)


def test_without_scans_training_says_first_and_last_that_it_simulated(train, capsys):
    train(source=None, iterations=1)
    lines = capsys.readouterr().err.splitlines()
    assert "SIMULATED" in lines[0]
    assert "SIMULATED" in lines[-1]
