"""Migrations from the fields that earlier releases stored to today's."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from automl.errors import StorageError
from automl.storage.registry import CLASSES, tag_of

Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]


def rename(old: str, new: str) -> Migration:
    return lambda fields: {new if name == old else name: value for name, value in fields.items()}


def add(**values: Any) -> Migration:
    """A migration that supplies the values which earlier versions used without storing them."""
    return lambda fields: values | fields


def _pairs_to_formulas(fields: Fields) -> Fields:
    """`pairs` had the left and right columns for each of the four operations."""
    left, right = np.concatenate(fields["pairs"], axis=1)
    first = np.repeat(np.arange(4), [pairs.shape[1] for pairs in fields["pairs"]])
    return {
        "operands": np.column_stack([left, right, left]),
        "operations": np.column_stack([first, np.full(len(first), 4)]),
        "factors": np.ones(len(first), np.float32),
    }


_MODELS = ["classifier", "regressor", "clusterer", "forecaster"]
# Tags, a version, and what their fields need if they were stored below that version; oldest first.
# All that format 1 stored has version 0.
MIGRATIONS: list[tuple[list[str], int, Migration]] = [
    (_MODELS, 1, rename("card", "metadata")),
    (_MODELS, 1, rename("vote", "ensemble")),
    (["classifier"], 1, rename("power", "inverse_temperature")),
    (["table_encoder"], 1, rename("codings", "encoders")),
    (["run_summary"], 1, rename("entries", "records")),
    (["arithmetic_features"], 2, _pairs_to_formulas),
    (["group_target_encoder"], 2, lambda fields: fields | {"widths": np.ones(len(fields["lows"]))}),
]
# Tags of classes that are gone, and the functions in `automl` that turn their fields into today's.
REPLACED = {
    "forest": "families.format_1:forest",
    "lightgbm": "families.format_1:lightgbm_model",
    "lightgbm_booster": "families.format_1:lightgbm_booster",
    "global_lightgbm": "families.format_1:global_lightgbm",
    "catboost": "families.format_1:catboost_model",
    "xgboost": "families.format_1:xgboost_model",
}


def needs_upgrade(source: object, what: str) -> StorageError:
    return StorageError(
        f"{source} is from a newer release: it has {what[:100]}. Upgrade automl-sweeper."
    )


def require_known(tag: str, version: int, source: object) -> None:
    if tag not in CLASSES or version > CLASSES[tag][0]:
        raise needs_upgrade(source, f"{tag!r} version {version}")


def migrate(tag: str, version: int, fields: Fields) -> Fields:
    for tags, since, migration in MIGRATIONS:
        if version < since and tag in tags:
            fields = migration(fields)
    return fields


def to_record(value: Any) -> Fields:
    """A dataclass as a JSON object with its version, for run.json or the journal."""
    return {**dataclasses.asdict(value), "version": tag_of(type(value))[1]}


def from_record[T](kind: type[T], record: Fields, source: object) -> T:
    """The dataclass of a record of any version so far. Keys that it does not know are skipped."""
    tag, version = tag_of(kind)[0], record.get("version", 0)
    require_known(tag, version, source)
    fields = migrate(tag, version, record)
    names = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{name: fields[name] for name in names if name in fields})


# The tag for each name in files of format 1. They name no code of today: never edit them.
FORMAT_1_TAGS = {
    "data.codings:CategoryCoding": "category_encoder",
    "data.codings:DateCoding": "date_encoder",
    "data.codings:NumberCoding": "number_encoder",
    "data.codings:TextCoding": "text_encoder",
    "data.encoder:Encoder": "table_encoder",
    "data.schema:Column": "column",
    "data.schema:Schema": "table_schema",
    "data.target:Target": "target",
    "data.text:NGrams": "ngram_vectorizer",
    "data.text:Vocabulary": "vocabulary",
    "families.baseline:Constant": "constant",
    "families.catboost:CatBoost": "catboost",
    "families.clustering.exemplars:Exemplars": "cluster_exemplars",
    "families.clustering.gaussian_mixture:Gaussians": "gaussian_mixture",
    "families.design:Design": "design_matrix",
    "families.estimator:Estimator": "custom_estimator",
    "families.forecasting.arima:ARIMA": "arima",
    "families.forecasting.average:Average": "window_average",
    "families.forecasting.chronos:Chronos": "chronos_bolt",
    "families.forecasting.croston:Croston": "croston",
    "families.forecasting.drift:Drift": "drift",
    "families.forecasting.ets:ETS": "ets",
    "families.forecasting.lightgbm:Trees": "global_lightgbm",
    "families.forecasting.linear:Ridge": "global_linear",
    "families.forecasting.naive:Naive": "naive",
    "families.forecasting.neural_network:Perceptron": "global_mlp",
    "families.forecasting.pooled:Pooled": "global_model",
    "families.forecasting.pooled:Standardiser": "standard_scaler",
    "families.forecasting.regression:Regression": "harmonic_regression",
    "families.forecasting.seasonal_naive:SeasonalNaive": "seasonal_naive",
    "families.forecasting.theta:Theta": "theta",
    "families.forecasting.windows:Recipe": "lag_windows",
    "families.kernel_ridge:KernelRidge": "kernel_ridge",
    "families.lightgbm:Booster": "lightgbm_booster",
    "families.lightgbm:LightGBM": "lightgbm",
    "families.linear:Linear": "linear",
    "families.naive_bayes:NaiveBayes": "naive_bayes",
    "families.nearest_neighbours:Neighbours": "nearest_neighbours",
    "families.network:Network": "mlp_weights",
    "families.neural_network:NeuralNetwork": "neural_network",
    "families.recipes.groups:GroupMeans": "group_target_encoder",
    "families.recipes.means:ValueMeans": "value_target_encoder",
    "families.recipes.recipe:Prepared": "pipeline",
    "families.recipes.steps:Crosses": "arithmetic_features",
    "families.recipes.steps:Selection": "column_selector",
    "families.recipes.steps:TextScore": "text_score",
    "families.svm:SupportVectors": "svm",
    "families.trees:Trees": "forest",
    "families.xgboost:XGBoost": "xgboost",
    "model.base:Card": "metadata",
    "model.clusterer:Clusterer": "clusterer",
    "model.conformal:Conformal": "conformal_intervals",
    "model.forecaster:Forecaster": "forecaster",
    "model.intervals:Intervals": "forecast_intervals",
    "model.supervised:Classifier": "classifier",
    "model.supervised:Regressor": "regressor",
    "model.vote:Member": "ensemble_member",
    "model.vote:Vote": "ensemble",
    "series.clock:Clock": "time_column",
    "series.covariates:Covariate": "covariate",
    "series.frequency:Frequency": "frequency",
    "series.layout:Layout": "series_schema",
    "series.observations:Observations": "series_history",
}
