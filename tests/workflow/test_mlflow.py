import shutil
from pathlib import Path

import mlflow
import pytest
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from monai_psl.errors import PslError
from monai_psl.handlers import mlflow_run, mlflow_store
from tests.workflow.parts import interrupt_at


def test_each_training_is_one_run_with_its_true_status(train, sharp_nifti, monkeypatch):
    source = Path(shutil.copyfile(sharp_nifti, "Doe^Jane.nii")).absolute()
    (here := Path("My%20Scans why?").absolute()).mkdir()
    monkeypatch.chdir(here)
    with pytest.raises(KeyboardInterrupt):
        train("liver", source=source, mlflow=True, **interrupt_at(5))
    with mlflow_store.connect() as client:
        experiment = client.get_experiment_by_name("monai-psl").experiment_id
    assert [run.info.status for run in client.search_runs([experiment])] == ["KILLED"]

    train("liver", source=source, mlflow=True, resume=True)
    (run,) = client.search_runs([experiment])
    assert (run.info.status, run.info.run_name) == ("FINISHED", "liver (psl PSLNet)")
    assert {
        "gain_uncertainty_db",
        "noise_removed_percent",
        "hu_shift",
        "train_loss",
    } <= run.data.metrics.keys()
    assert [metric.step for metric in client.get_metric_history(run.info.run_id, "gain_db")] == [0, 2, 4, 6]
    assert {path.name for path in here.glob("mlruns/**/previews/*")} == {"before.png", "after.png"}
    (model,) = client.search_logged_models([experiment])
    assert (model.source_run_id, model.status) == (run.info.run_id, "READY")
    assert len(list(here.glob("mlruns/**/models/model.pt"))) == 1
    assert mlflow.telemetry.get_telemetry_client() is None

    with pytest.raises(PslError, match="diverged"):
        train("for Doe^Jane", source=source, mlflow=True, learning_rate=1e6)
    assert client.search_runs([experiment])[0].info.status == "FAILED"
    assert sorted(here.parent.iterdir()) == [source, here]
    assert not any(b"Doe^Jane" in path.read_bytes() for path in here.rglob("*") if path.is_file())

    monkeypatch.setattr(mlflow_run, "_LOCAL_SCHEMES", ())
    monkeypatch.setattr(mlflow_run, "draw_preview", lambda *_: pytest.fail("a preview was sent unasked"))
    train("remote", mlflow=True, iterations=1)


def test_an_interrupted_store_leaves_nothing(monkeypatch):
    def half_made(self, uri, _):
        Path(uri.removeprefix("sqlite:///")).write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(SqlAlchemyStore, "__init__", half_made)
    with pytest.raises(KeyboardInterrupt):
        mlflow_store.start_run("experiment", "run", {})
    assert list(Path().iterdir()) == []


def test_a_store_that_cannot_be_written_is_named_at_once():
    Path("mlflow.db").mkdir()
    with pytest.raises(PslError, match=f"{Path('mlflow.db').absolute()}.*\n.*--no-mlflow"):
        mlflow_store.start_run("experiment", "run", {})
