"""Logs a run's journal to an MLflow tracking server: the sweep, with a child run for each row."""

import math
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from automl.data.sources import describe_source
from automl.errors import AutoMLError, StorageError
from automl.export.pyfunc import write_pyfunc
from automl.leaderboard.entry import Entry
from automl.model.base import Model
from automl.run.results import Run

_STATUS = {"ok": "FINISHED", "failed": "FAILED"}
_MAX_PARAM_LENGTH = 500


def log_run(run: Run, model: Model, uri: str, experiment: str) -> str:
    from mlflow import MlflowClient

    # By default, MLflow tries a server that is down for several minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    shown = describe_source(uri)
    entries = [entry for entry in run.entries if entry.status != "skipped"]
    try:
        client = MlflowClient(uri)
        found = client.get_experiment_by_name(experiment)
        experiment_id = found.experiment_id if found else client.create_experiment(experiment)
        card, name = model.card, run.path.resolve().name
        tags = {"task": card.task, "validation": card.validation, "selected": card.name}
        parent = client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
        status = "FAILED"
        try:
            _log(client, parent, card.settings, [(card.metric, card.score, 0)])
            for entry in entries:
                _log_entry(client, experiment_id, parent, entry)
            with tempfile.TemporaryDirectory() as scratch:
                write_pyfunc(model, Path(scratch, "model"))
                client.log_artifacts(parent, scratch)
            status = "FINISHED"
        finally:
            client.set_terminated(parent, status)
    except AutoMLError:
        raise
    except Exception as error:
        cause = " ".join(str(error).replace(uri, shown).split())[:800]
        raise StorageError(f"Cannot log to {shown}: {cause}") from None
    return f"Logged {len(entries)} rows to {shown}; the model is runs:/{parent}/model"


def _log_entry(client: Any, experiment_id: str, parent: str, entry: Entry) -> None:
    tags = {"mlflow.parentRunId": parent, "family": entry.family, "status": entry.status}
    tags |= {"note": entry.note} if entry.note else {}
    run_id = client.create_run(experiment_id, tags=tags, run_name=entry.model).info.run_id
    values = entry.metrics | {"fit_seconds": entry.fit_seconds, "predict_ms": entry.predict_ms}
    metrics = [(name, value, 0) for name, value in values.items()]
    metrics += [("fold_score", score, fold) for fold, score in enumerate(entry.fold_scores, 1)]
    weights = {f"weight.{member}": weight for member, weight in entry.members.items()}
    _log(client, run_id, entry.params | weights, metrics)
    client.set_terminated(run_id, _STATUS.get(entry.status, "KILLED"))


def _log(
    client: Any, run_id: str, params: dict[str, Any], metrics: list[tuple[str, float, int]]
) -> None:
    from mlflow.entities import Metric, Param

    now = int(time.time() * 1000)
    client.log_batch(
        run_id,
        [Metric(_key(name), v, now, step) for name, v, step in metrics if math.isfinite(v)],
        [Param(_key(name), str(value)[:_MAX_PARAM_LENGTH]) for name, value in params.items()],
    )


def _key(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)
