"""LightGBM with every default: text becomes categories, and times become numbers."""

import pickle
from collections.abc import Callable
from typing import Any

import lightgbm
import pandas as pd

from .job import Job


def encode(rows: pd.DataFrame) -> pd.DataFrame:
    text = rows.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
    times = rows.select_dtypes(["datetime", "datetimetz"])
    rows = rows.astype(dict.fromkeys(text, "category"))
    rows = rows.assign(
        **{name: times[name].astype("int64").where(times[name].notna()) for name in times}
    )
    # LightGBM refuses column names with punctuation.
    return rows.set_axis(range(rows.shape[1]), axis="columns")


def fit(job: Job) -> None:
    rows = pd.read_parquet(job.train)
    target = rows.pop(job.target)
    learner = lightgbm.LGBMRegressor if job.kind == "regression" else lightgbm.LGBMClassifier
    job.model.write_bytes(pickle.dumps(learner(verbose=-1).fit(encode(rows), target)))


def load(job: Job) -> Callable[[pd.DataFrame], Any]:
    model = pickle.loads(job.model.read_bytes())
    if job.kind == "regression":
        return lambda rows: {"prediction": model.predict(encode(rows))}
    return lambda rows: dict(zip(model.classes_, model.predict_proba(encode(rows)).T, strict=True))


def describe(job: Job) -> dict[str, object]:
    return {"version": lightgbm.__version__, "model_bytes": job.model.stat().st_size}
