"""The classes and settings that may be stored. A file names a class only by its tag."""

from collections.abc import Mapping
from typing import Any

# Of model files, trial archives and run folders. It rises when their layout changes.
FORMAT_VERSION = 2

# Tag: its version, and its class within `automl`, which is imported when a file needs it.
# A tag never changes. A version rises when the class's fields do; see docs/model-file.md.
CLASSES: dict[str, tuple[int, str]] = {
    # Columns and their encoding
    "table_schema": (1, "schema.columns:Schema"),
    "column": (1, "schema.columns:Column"),
    "notation": (1, "schema.cells:Notation"),
    "target": (1, "schema.target:Target"),
    "table_encoder": (1, "features.table_encoder:TableEncoder"),
    "number_encoder": (1, "features.encoders:NumberEncoder"),
    "category_encoder": (2, "features.encoders:CategoryEncoder"),
    "date_encoder": (1, "features.encoders:DateEncoder"),
    "text_encoder": (2, "features.encoders:TextEncoder"),
    "label_parts": (1, "features.labels:LabelParts"),
    "ngram_vectorizer": (1, "features.text:NGrams"),
    "minilm_l6_v2": (1, "features.sentences:SentenceEmbedder"),
    "vocabulary": (1, "features.text:Vocabulary"),
    # Features
    "pipeline": (1, "families.tabular.pipeline:Pipeline"),
    "design_matrix": (2, "features.design:Design"),
    "column_cap": (1, "features.interactions:Cap"),
    "column_selector": (1, "features.interactions:Selection"),
    "arithmetic_features": (2, "features.arithmetic:Crosses"),
    "group_scores": (1, "features.group_scores:GroupScores"),
    "embeddings": (1, "features.design:Embeddings"),
    "text_score": (1, "features.interactions:TextScore"),
    "group_target_encoder": (2, "features.target_encoding:GroupMeans"),
    "value_target_encoder": (1, "features.target_encoding:ValueMeans"),
    # Tabular and clustering families
    "constant": (1, "families.tabular.baseline:Constant"),
    "linear": (1, "families.tabular.linear:Linear"),
    "naive_bayes": (1, "families.tabular.naive_bayes:NaiveBayes"),
    "nearest_neighbours": (1, "families.tabular.nearest_neighbours:Neighbours"),
    "kernel_ridge": (1, "families.tabular.kernel_ridge:KernelRidge"),
    "svm": (1, "families.tabular.kernels:SupportVectors"),
    "tree_model": (1, "families.tabular.tree_model:TreeModel"),
    "trees": (1, "trees:Trees"),
    "neural_network": (2, "families.tabular.neural_network:NeuralNetwork"),
    "mlp_weights": (1, "families.tabular.neural_network:Network"),
    "custom_estimator": (1, "families.tabular.estimator:Estimator"),
    "cluster_exemplars": (1, "families.clustering:Exemplars"),
    "gaussian_mixture": (1, "families.clustering:Gaussians"),
    # Time series
    "series_schema": (1, "timeseries.layout:Layout"),
    "series_history": (1, "timeseries.observations:Observations"),
    "time_column": (1, "timeseries.calendar:Clock"),
    "frequency": (1, "timeseries.frequency:Frequency"),
    "covariate": (1, "timeseries.layout:Covariate"),
    # Forecasting families
    "naive": (1, "families.forecasting.naive:Naive"),
    "seasonal_naive": (1, "families.forecasting.naive:SeasonalNaive"),
    "drift": (1, "families.forecasting.naive:Drift"),
    "window_average": (1, "families.forecasting.naive:Average"),
    "croston": (1, "families.forecasting.naive:Croston"),
    "theta": (1, "families.forecasting.decomposition:Theta"),
    "ets": (1, "families.forecasting.ets:ETS"),
    "arima": (1, "families.forecasting.arima:ARIMA"),
    "harmonic_regression": (1, "families.forecasting.regression:Regression"),
    "chronos_bolt": (1, "families.forecasting.chronos:Chronos"),
    "global_model": (1, "families.forecasting.global_model:GlobalModel"),
    "global_linear": (1, "families.forecasting.learners:Ridge"),
    "global_mlp": (1, "families.forecasting.learners:Perceptron"),
    "lag_windows": (1, "features.lags:WindowSpec"),
    "standard_scaler": (1, "families.forecasting.global_model:StandardScaler"),
    # Models
    "classifier": (1, "model.supervised:Classifier"),
    "regressor": (1, "model.supervised:Regressor"),
    "clusterer": (1, "model.clusterer:Clusterer"),
    "forecaster": (1, "model.forecaster:Forecaster"),
    "metadata": (1, "model.base:Metadata"),
    "ensemble": (1, "model.ensemble:Ensemble"),
    "ensemble_member": (1, "model.ensemble:Member"),
    "conformal_intervals": (1, "model.supervised:Conformal"),
    "forecast_intervals": (1, "model.intervals:Intervals"),
    # A run's plan
    "plan": (1, "tasks:Plan"),
    "preparation": (1, "tasks.dataset:Preparation"),
    "splits": (1, "tasks.splits:StoredSplits"),
    "backtests": (1, "tasks.backtests:StoredBacktests"),
    # The records in run.json and the journal
    "run": (1, "storage.folder:RunInfo"),
    "trial_record": (1, "leaderboard.ranking:TrialRecord"),
    "run_summary": (1, "storage.journal:RunSummary"),
}
_TAGS = {home: (tag, version) for tag, (version, home) in CLASSES.items()}

# A run or a model may come from a stranger, so only these settings are taken from one.
STORED_SETTINGS = {
    *("target", "task", "positive_class", "types", "missing", "drop", "keep", "seed", "split"),
    *("folds", "group_column", "fold_column", "time_column", "weight_column", "test_fraction"),
    *("sheet", "encoding", "separator", "header", "decimal", "date_order"),
    *("horizon", "id_columns", "known_columns", "gaps", "frequency", "seasons", "aggregate"),
    *("time_zone", "holidays", "level", "clusters", "monotone", "threshold", "max_latency_ms"),
    *("metric", "greater_is_better", "families", "space", "embeddings"),
    *("time_budget", "max_trials", "target_score", "workers"),
}
# These say where to connect, read or write, or what to print. Only the caller gives them.
CALLER_SETTINGS = {"address", "out", "query", "quiet", "test"}


def allowed_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings that are safe to use. A space counts only as a table, not as a path."""
    return {
        name: value
        for name, value in stored.items()
        if name in STORED_SETTINGS and (name != "space" or isinstance(value, dict))
    }


def tag_of(kind: type) -> tuple[str, int]:
    """The tag and version under which a class is stored."""
    home = f"{kind.__module__.removeprefix('automl.')}:{kind.__qualname__}"
    if home not in _TAGS:
        raise TypeError(
            f"{kind.__name__} cannot be stored until it has a tag. Add a line to CLASSES in "
            f'automl/storage/registry.py: "its_tag": (1, "{home}").'
        )
    return _TAGS[home]
