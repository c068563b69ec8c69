"""AutoGluon-TimeSeries with its statistical and tree models, which suit a minute of CPU."""

from collections.abc import Callable
from importlib.metadata import version

import pandas as pd
from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

from .job import Job, size_on_disk

MODELS = ("SeasonalNaive", "ETS", "Theta", "RecursiveTabular", "DirectTabular")
# The median is the point forecast that its own MASE scores.
COLUMNS = {
    "item_id": "id",
    "timestamp": "time",
    "0.5": "prediction",
    "0.1": "lower",
    "0.9": "upper",
}


def as_series(rows: pd.DataFrame) -> TimeSeriesDataFrame:
    return TimeSeriesDataFrame.from_data_frame(rows, id_column="id", timestamp_column="time")


def fit(job: Job) -> None:
    TimeSeriesPredictor(
        target=job.target,
        prediction_length=job.horizon,
        freq=job.freq,
        known_covariates_names=job.covariates,
        eval_metric=job.metric.upper(),
        eval_metric_seasonal_period=job.season,
        path=str(job.model),
    ).fit(
        as_series(pd.read_parquet(job.train)),
        hyperparameters={name: {} for name in MODELS},
        time_limit=job.budget,
    )


def load(job: Job) -> Callable[[pd.DataFrame], pd.DataFrame]:
    predictor = TimeSeriesPredictor.load(str(job.model))
    predictor.persist()
    history = as_series(pd.read_parquet(job.train))

    def forecast(rows: pd.DataFrame) -> pd.DataFrame:
        known = as_series(rows) if job.covariates else None
        table = pd.DataFrame(predictor.predict(history, known_covariates=known)).reset_index()
        return table[list(COLUMNS)].rename(columns=COLUMNS)

    return forecast


def describe(job: Job) -> dict[str, object]:
    return {"version": version("autogluon.timeseries"), "model_bytes": size_on_disk(job.model)}
