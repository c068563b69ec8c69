"""FLAML with its default learners and search."""

import pickle
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import pandas as pd
from flaml import AutoML

from .job import Job


def renamed(rows: pd.DataFrame) -> pd.DataFrame:
    """FLAML's boosters refuse column names with punctuation."""
    return rows.set_axis([f"column{n}" for n in range(rows.shape[1])], axis="columns")


def fit(job: Job) -> None:
    rows = pd.read_parquet(job.train)
    target = rows.pop(job.target)
    model = AutoML()
    task = "regression" if job.kind == "regression" else "classification"
    model.fit(renamed(rows), target, task=task, metric=job.metric, time_budget=job.budget)
    job.model.write_bytes(pickle.dumps(model))


def load(job: Job) -> Callable[[pd.DataFrame], Any]:
    model = pickle.loads(job.model.read_bytes())
    if job.kind == "regression":
        return lambda rows: {"prediction": model.predict(renamed(rows))}
    return lambda rows: dict(zip(model.classes_, model.predict_proba(renamed(rows)).T, strict=True))


def describe(job: Job) -> dict[str, object]:
    return {"version": version("flaml"), "model_bytes": job.model.stat().st_size}
