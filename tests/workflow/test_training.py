import json
import shutil
from pathlib import Path

import mlflow
import pytest
import torch

from monai_psl.catalog import WEIGHTS_FILE, model_folder, overlay_file
from monai_psl.engines import tracking
from monai_psl.errors import PslError, UsageError
from monai_psl.workflow import build, open_config


def weights(folder):
    return torch.cat([tensor.flatten() for tensor in torch.load(Path(folder) / WEIGHTS_FILE).values()])


def record(folder):
    return json.loads((Path(folder) / "configs/metadata.json").read_text())["training"]


def interrupt_at(iteration):
    return {
        "train#trainer#train_handlers": [
            {"_target_": "tests.workflow.parts.Interrupt", "iteration": iteration}
        ]
    }


def test_training_learns_and_a_seed_repeats_it(train, capsys):
    first, again, other = (train(f"m{i}", from_scratch=True, seed=seed) for i, seed in enumerate((1, 1, 2)))
    assert record(first)["validation_after"] < record(first)["validation_before"]
    assert record(first)["iterations"] == 6
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))
    assert "Training improved" in capsys.readouterr().err


def test_a_budget_in_minutes_ends_training(train):
    assert record(train(iterations=None, minutes=1e-6))["iterations"] == 1


def test_training_never_hands_back_a_worse_model(train, capsys):
    assert torch.equal(weights(train(learning_rate=0.1)), weights(model_folder("psl")))
    assert "did not improve" in capsys.readouterr().err


def test_averaged_weights_are_what_is_saved(train):
    average = {"_target_": "monai_psl.engines.AveragedWeights", "network": "@network_def"}
    averaged = train("a", from_scratch=True, **{"train#trainer#averaged": average})
    assert record(averaged)["validation_after"] < record(averaged)["validation_before"]
    assert not torch.equal(weights(averaged), weights(train("b", from_scratch=True)))


def test_divergence_stops_and_keeps_a_good_checkpoint(train):
    with pytest.raises(PslError, match="diverged"):
        train(learning_rate=1e6)
    assert not Path("model", WEIGHTS_FILE).exists()
    assert record(train(resume=True, learning_rate=1e-4))["iterations"] == 6
    assert weights("model").isfinite().all()


def test_a_resumed_training_keeps_its_network_and_budget(train, capsys):
    with pytest.raises(KeyboardInterrupt):
        train(from_scratch=True, model_changes={"network_args": {"width": 4}}, **interrupt_at(5))
    with pytest.raises(UsageError, match="--resume"):
        train()
    folder = train(resume=True, iterations=None)
    assert "Resuming at iteration 4" in capsys.readouterr().err
    assert (record(folder)["iterations"], record(folder)["started_from"]) == (6, "scratch")
    assert not (folder / "checkpoint").exists()


def test_nothing_is_replaced_unasked(train):
    train()
    with pytest.raises(UsageError, match="finished model"):
        train()
    train(overwrite=True, model="model")
    Path("project").mkdir()
    Path("project/LICENSE").write_text("mine")
    with pytest.raises(UsageError, match="LICENSE"):
        train("project")


def test_without_scans_training_says_first_and_last_that_it_simulated(train, capsys):
    train(source=None, iterations=1)
    lines = capsys.readouterr().err.splitlines()
    assert "SIMULATED" in lines[0]
    assert "SIMULATED" in lines[-1]


def test_the_papers_overlay_is_its_recipe(sharp_nifti):
    parser = open_config("train", "psl", {"dataset_dir": sharp_nifti}, [overlay_file("psl_paper")])
    trainer = build(parser, "train#trainer")
    assert type(trainer.optimizer) is torch.optim.Adam
    assert (trainer.budget.minutes, trainer.budget.iterations) == (None, 100_000)
    rates = [trainer.learning_rates[0] * trainer.schedule(i / 100_000) for i in (0, 49_999, 50_000, 75_000)]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5, 1e-6])
    assert next(trainer.dataset.batches(0, torch.device("cpu")))["image"].shape == (1, 1, 128, 128)
    assert (trainer.network.offset, trainer.network.scale, trainer.transform.shifter.pad_px) == (
        1000,
        2000,
        16,
    )


def test_mlflow_has_one_run_for_each_training_with_its_true_status(train, sharp_nifti, monkeypatch):
    source = shutil.copyfile(sharp_nifti, "Doe^Jane.nii")
    with pytest.raises(KeyboardInterrupt):
        train(source=source, mlflow=True, **interrupt_at(5))
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")

    def runs():
        return client.search_runs([client.get_experiment_by_name("monai-psl").experiment_id])

    assert [run.info.status for run in runs()] == ["KILLED"]
    train(source=source, mlflow=True, resume=True)
    (run,) = runs()
    assert run.info.status == "FINISHED"
    assert run.data.params["method"] == "psl"
    assert [m.step for m in client.get_metric_history(run.info.run_id, "validation_loss")] == [0, 2, 4, 6]
    assert {item.path for item in client.list_artifacts(run.info.run_id)} == {"model", "previews"}
    assert mlflow.telemetry.get_telemetry_client() is None
    kept = [path for path in Path().rglob("*") if path.is_file() and path.name != source]
    assert not any(b"Doe^Jane" in path.read_bytes() for path in kept)

    with pytest.raises(PslError, match="diverged"):
        train("diverged", mlflow=True, learning_rate=1e6)
    assert runs()[0].info.status == "FAILED"

    monkeypatch.setattr(tracking, "_LOCAL_SCHEMES", ())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for asked, expected in ((False, {"model"}), (True, {"model", "previews"})):
        train(f"remote-{asked}", mlflow=True, upload_previews=asked)
        assert {item.path for item in client.list_artifacts(runs()[0].info.run_id)} == expected
