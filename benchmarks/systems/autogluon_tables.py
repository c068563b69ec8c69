"""AutoGluon-Tabular with one of its presets."""

import os
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import pandas as pd
from autogluon.tabular import TabularPredictor

from .job import Job, size_on_disk


def fit(job: Job) -> None:
    # Its Ray would otherwise join the machine's last cluster, and wait for one that has ended.
    os.environ["RAY_ADDRESS"] = "local"
    TabularPredictor(
        label=job.target, problem_type=job.kind, eval_metric=job.metric, path=str(job.model)
    ).fit(pd.read_parquet(job.train), presets=job.preset, time_limit=job.budget)


def load(job: Job) -> Callable[[pd.DataFrame], Any]:
    predictor = TabularPredictor.load(str(job.model))
    predictor.persist()  # Otherwise every call reads the models from disk.
    if job.kind == "regression":
        return lambda rows: {"prediction": predictor.predict(rows)}
    return predictor.predict_proba


def describe(job: Job) -> dict[str, object]:
    deployed = job.folder / "deployed"
    TabularPredictor.load(str(job.model)).clone_for_deployment(str(deployed))
    return {"version": version("autogluon.tabular"), "model_bytes": size_on_disk(deployed)}
