"""Writes a model in MLflow's format, and logs a run to a tracking server."""

import inspect
import math
import os
import re
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from automl.errors import AutoMLError, StorageError
from automl.families import Family
from automl.families.tabular.estimator import Estimator
from automl.features import sentences
from automl.files import atomic_path
from automl.io.sources import describe_source
from automl.leaderboard.ranking import TrialRecord
from automl.model.base import Model
from automl.model.file import MODEL_FILE, load_model
from automl.model.interface import Interface, interface_of
from automl.runtime import ignoring_warnings
from automl.schema.columns import Column
from automl.storage.archive import components_in
from automl.storage.run import Run

_ONLY_FOR_SWEEPS = {"lightgbm", "optuna", "plotly", "ray"}
_TRUSTED_FILE = "trusted.automl"
_OUTPUT_TYPES = {"b": "boolean", "i": "long", "f": "double", "M": "datetime"}
_STATUS = {"ok": "FINISHED", "failed": "FAILED"}
_MAX_PARAM_LENGTH = 500


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self.model, self.interface = model, interface_of(model)

    def predict(self, model_input: pd.DataFrame) -> pd.DataFrame:
        answer = pd.DataFrame(self.interface.answer(model_input))
        return answer.set_axis(model_input.index) if self.interface.row_by_row else answer

    def get_raw_model(self) -> Model:
        return self.model


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this. Whoever loads its models runs their code, and so has given trust."""
    return _Pyfunc(load_model(path, trust=Path(path).name == _TRUSTED_FILE))


def write_pyfunc(model: Model, out: Path) -> None:
    from mlflow.exceptions import MlflowException
    from mlflow.pyfunc import save_model

    custom = any(isinstance(each, Estimator) for each in components_in(model.ensemble))
    with (
        atomic_path(out, folder=True) as partial,
        tempfile.TemporaryDirectory() as scratch,
        # MLflow warns of the lack of an input example, although the signature is given.
        ignoring_warnings(),
    ):
        model.save(file := Path(scratch, _TRUSTED_FILE if custom else MODEL_FILE))
        # Newer releases copy the uv project of the working folder, unless shown another folder.
        uv: dict[str, Any] = {"uv_project_path": scratch}
        try:
            save_model(
                str(partial),
                loader_module=__name__,
                data_path=str(file),
                # As code, since a requirement would fetch whatever an index has under our name.
                code_paths=[str(Path(__file__).parents[1])],
                pip_requirements=_requirements(model),
                signature=_signature(interface_of(model)),
                **uv if uv.keys() <= inspect.signature(save_model).parameters.keys() else {},
            )
        except MlflowException as error:
            # Copying the code failed. The cause lists every file, each with the system's reason.
            if reason := re.search(r"\[Errno \d+\] ([\w ]+)", str(error.__cause__)):
                raise OSError(reason[1]) from error
            raise


def _requirements(model: Model) -> list[str]:
    import mlflow

    needed = [line for line in metadata.requires("automl-sweeper") or () if "extra ==" not in line]
    names = {re.split(r"[^\w-]", line)[0] for line in needed} - _ONLY_FOR_SWEEPS
    modules = set[str]()
    for kind in set(map(type, components_in(model))):
        modules.update(sentences.MODULES if kind is sentences.SentenceEmbedder else ())
        for family in vars(sys.modules[kind.__module__]).values():
            modules.update(family.needs[1:] if isinstance(family, Family) else ())
    for module in modules:
        names.update(metadata.packages_distributions()[module])
    # No index has a local build such as 2.13.0+cpu.
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]
    # MLflow would add its full distribution, whose bounds on pandas and others exclude these.
    return [f"mlflow-skinny=={mlflow.__version__}", *pins]


def _signature(interface: Interface) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, Schema

    example = interface.example()
    inputs: list[Any] = [
        ColSpec(_input_type(column, example.get(column.name)), column.name, table.required)
        for table in interface.inputs.values()
        for column in table.columns
    ]
    outputs: list[Any] = [
        ColSpec(_OUTPUT_TYPES.get(values.dtype.kind, "string"), name)
        for name, values in interface.answer(example).items()
    ]
    distinct = {spec.name: spec for spec in inputs}
    return ModelSignature(Schema(list(distinct.values())), Schema(outputs))


def _input_type(column: Column, examples: pd.Series | None) -> Any:
    """A column's type, if it is sure: MLflow refuses int64 for a double, and a blank for a long."""
    from mlflow.types.schema import AnyType

    values = [] if examples is None else examples.dropna().tolist()
    if column.type == "number" and any(isinstance(v, float) and v % 1 for v in values):
        return "double"
    words = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").isna()
    return "string" if column.type in ("category", "text") and values and words.all() else AnyType()


def log_run(run: Run, model: Model, uri: str, experiment: str) -> str:
    from mlflow import MlflowClient

    # By default, MLflow tries a server that is down for several minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    shown = describe_source(uri)
    records = [record for record in run.records if record.status != "skipped"]
    try:
        client = MlflowClient(uri)
        found = client.get_experiment_by_name(experiment)
        experiment_id = found.experiment_id if found else client.create_experiment(experiment)
        metadata, name = model.metadata, run.path.resolve().name
        tags = {"task": metadata.task, "validation": metadata.validation, "selected": metadata.name}
        parent = client.create_run(experiment_id, tags=tags, run_name=name).info.run_id
        status = "FAILED"
        try:
            _log(client, parent, metadata.settings, [(metadata.metric, metadata.score, 0)])
            for record in records:
                _log_record(client, experiment_id, parent, record)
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
    return f"Logged {len(records)} rows to {shown}; the model is runs:/{parent}/model"


def _log_record(client: Any, experiment_id: str, parent: str, record: TrialRecord) -> None:
    tags = {"mlflow.parentRunId": parent, "family": record.family, "status": record.status}
    tags |= {"note": record.note} if record.note else {}
    run_id = client.create_run(experiment_id, tags=tags, run_name=record.model).info.run_id
    values = record.metrics | {"fit_seconds": record.fit_seconds, "predict_ms": record.predict_ms}
    metrics = [(name, value, 0) for name, value in values.items()]
    metrics += [("fold_score", score, fold) for fold, score in enumerate(record.fold_scores, 1)]
    weights = {f"weight.{member}": weight for member, weight in record.members.items()}
    _log(client, run_id, record.params | weights, metrics)
    client.set_terminated(run_id, _STATUS.get(record.status, "KILLED"))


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
