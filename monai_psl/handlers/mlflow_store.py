"""Reaching MLflow: at MLFLOW_TRACKING_URI, or else in ./mlflow.db, where a plain `mlflow ui` looks."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_psl import __version__
from monai_psl.errors import PslError
from monai_psl.io import staged

_STORE, _ARTIFACTS = Path("mlflow.db"), Path("mlruns")
# Without this, the UI opens the experiment on its pages for language models.
_KIND = {"mlflow.experimentKind": "custom_model_development"}


@contextmanager
def connect() -> Iterator[Any]:
    """An `MlflowClient` with telemetry off. Whatever fails inside the context becomes one clear message."""
    # `import monai` has imported MLflow already, so its telemetry must be set up again to stop it.
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # MLflow's own default waits for minutes on a server that is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    import mlflow
    import mlflow.telemetry

    mlflow.telemetry.set_telemetry_client()
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    try:
        yield mlflow.MlflowClient(uri or _local_store())
    except Exception as error:  # each of MLflow's stores has errors of its own
        where = "at MLFLOW_TRACKING_URI" if uri else f"in {_STORE.absolute()}"
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:300]
        raise PslError(
            f"MLflow cannot start a run {where}: {cause}\n"
            "Mend that, set MLFLOW_TRACKING_URI, or give --no-mlflow (in a bundle, --mlflow false)."
        ) from error


def _local_store() -> str:
    """The URI of ./mlflow.db, which appears whole or not at all."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    store = _STORE.absolute()
    if not store.exists():
        with staged([store], replace=False) as (draft,):
            SqlAlchemyStore(_sqlite_uri(draft), _ARTIFACTS.absolute().as_uri()).engine.dispose()
    # MLflow would try for minutes before it said so.
    store.open("r+b").close()
    tempfile.TemporaryFile(dir=store.parent).close()
    return _sqlite_uri(store)


def _sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def start_run(
    experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str] | None = None
) -> tuple[Any, Any]:
    """A client, and a new run that has these parameters."""
    with connect() as client:
        from mlflow.entities import Param

        where = _experiment_id(client, experiment)
        run = client.create_run(where, run_name=name, tags={"monai_psl.version": __version__, **(tags or {})})
        client.log_batch(
            run.info.run_id, params=[Param(key, str(value)[:500]) for key, value in params.items()]
        )
    return client, run


def _experiment_id(client: Any, name: str) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        # Left to itself, MLflow reads the current folder's name as a URL, with its % and ?.
        artifacts = None if os.environ.get("MLFLOW_TRACKING_URI") else _ARTIFACTS.absolute().as_uri()
        try:
            return client.create_experiment(name, artifacts, tags=_KIND)
        except MlflowException:
            if client.get_experiment_by_name(name) is None:  # else another process was first
                raise
    return client.get_experiment_by_name(name).experiment_id


def find_run(client: Any, run_id: str) -> Any | None:
    """The run, unless this store does not have it, or it was deleted."""
    from mlflow.exceptions import MlflowException

    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run if run.info.lifecycle_stage == "active" else None
