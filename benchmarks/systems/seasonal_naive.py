"""Repeats each series' last season."""

from collections.abc import Callable

import pandas as pd

from .job import Job


def fit(job: Job) -> None:
    history = pd.read_parquet(job.train).sort_values(["id", "time"])
    history.groupby("id").tail(job.season)[["id", job.target]].to_parquet(job.model)


def load(job: Job) -> Callable[[pd.DataFrame], pd.DataFrame]:
    season = pd.read_parquet(job.model).rename(columns={job.target: "prediction"})
    season["phase"] = season.groupby("id").cumcount()

    def forecast(rows: pd.DataFrame) -> pd.DataFrame:
        future = rows[["id", "time"]].sort_values(["id", "time"])
        future["phase"] = future.groupby("id").cumcount() % job.season
        return future.merge(season, on=["id", "phase"]).drop(columns="phase")

    return forecast


def describe(job: Job) -> dict[str, object]:
    return {"version": "", "model_bytes": job.model.stat().st_size}
