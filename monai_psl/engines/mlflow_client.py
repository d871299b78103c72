"""Reaching MLflow: at MLFLOW_TRACKING_URI, or else in ./mlflow.db, where a plain `mlflow ui` looks."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_psl import __version__
from monai_psl.errors import PslError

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
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').absolute()}"
    try:
        yield mlflow.MlflowClient(uri)
    except Exception as error:  # each of MLflow's stores has errors of its own
        raise PslError(
            f"MLflow cannot start a run: {str(error).partition(chr(10))[0][:300]}\n"
            "Check MLFLOW_TRACKING_URI, or go without MLflow (--no-mlflow; in a bundle, --mlflow false)."
        ) from error


def start_run(
    experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str] | None = None
) -> tuple[Any, Any]:
    """A client, and a new run that has these parameters."""
    with connect() as client:
        from mlflow.entities import Param

        found = client.get_experiment_by_name(experiment)
        where = found.experiment_id if found else client.create_experiment(experiment, tags=_KIND)
        run = client.create_run(where, run_name=name, tags={"monai_psl.version": __version__, **(tags or {})})
        client.log_batch(
            run.info.run_id, params=[Param(key, str(value)[:500]) for key, value in params.items()]
        )
    return client, run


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
