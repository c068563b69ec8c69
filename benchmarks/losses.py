"""Test losses, computed here so that no system marks its own work."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.suite import SERIES_KEY, Case

SMALLEST_PROBABILITY = 1e-15
RESAMPLES = 1000

# A loss as a function of how often each test row is counted, which makes resampling cheap.
WeightedLoss = Callable[[np.ndarray], float]


def auc_loss(truth: pd.Series, predictions: pd.DataFrame) -> WeightedLoss:
    label = predictions.columns[-1]
    positive = (truth.astype(str) == label).to_numpy()
    _, rank = np.unique(predictions[label], return_inverse=True)

    def loss(counts: np.ndarray) -> float:
        positives = np.bincount(rank, counts * positive)
        negatives = np.bincount(rank, counts * ~positive)
        misordered = negatives @ (positives.cumsum() - positives / 2)
        pairs = positives.sum() * negatives.sum()
        return misordered / pairs if pairs else np.nan

    return loss


def log_loss(truth: pd.Series, predictions: pd.DataFrame) -> WeightedLoss:
    is_true_class = truth.astype(str).to_numpy()[:, None] == predictions.columns.to_numpy()
    probabilities = predictions.to_numpy(float)
    given = (probabilities * is_true_class).sum(axis=1) / probabilities.sum(axis=1)
    errors = -np.log(np.maximum(given, SMALLEST_PROBABILITY))
    return lambda counts: np.average(errors, weights=counts)


def rmse(truth: pd.Series, predictions: pd.DataFrame) -> WeightedLoss:
    errors = (truth.to_numpy(float) - predictions["prediction"].to_numpy(float)) ** 2
    return lambda counts: np.sqrt(np.average(errors, weights=counts))


TABLE_LOSSES = {"binary": auc_loss, "multiclass": log_loss, "regression": rmse}


def table_loss(case: Case, predictions: pd.DataFrame) -> WeightedLoss:
    truth = case.tables[1][case.data.target]
    if len(predictions) != len(truth) or not np.isfinite(predictions.to_numpy(float)).all():
        raise ValueError(f"{case.data.name}: not every test row has a finite prediction.")
    if case.data.kind != "regression" and not truth.astype(str).isin(predictions.columns).any():
        raise ValueError(f"{case.data.name}: the predicted classes are not the test rows' classes.")
    return TABLE_LOSSES[case.data.kind](truth, predictions)


def beside_actuals(case: Case, forecast: pd.DataFrame) -> pd.DataFrame:
    actuals = case.tables[1][[*SERIES_KEY, case.data.target]]
    forecast = forecast.astype(actuals.dtypes[SERIES_KEY].to_dict())
    rows = actuals.merge(forecast, on=SERIES_KEY, how="left", validate="one_to_one")
    if not np.isfinite(rows["prediction"]).all():
        raise ValueError(f"{case.data.name}: not every test row has a finite forecast.")
    return rows.dropna(subset=case.data.target)


def mase(case: Case, forecast: pd.DataFrame) -> float:
    """Per series, scaled by the history's seasonal difference; series of scale 0 are left out."""
    history, rows, target = case.tables[0], beside_actuals(case, forecast), case.data.target
    scale = history.groupby("id")[target].diff(case.data.season).abs().groupby(history["id"]).mean()
    error = (rows[target] - rows["prediction"]).abs().groupby(rows["id"]).mean()
    return float((error / scale[scale > 0]).mean())


def coverage(case: Case, predictions: pd.DataFrame) -> float:
    """The share of test values inside their interval, bounds included."""
    if case.data.is_forecast:
        rows = beside_actuals(case, predictions)
    else:
        rows = predictions.assign(**{case.data.target: case.tables[1][case.data.target].to_numpy()})
    return float(rows[case.data.target].between(rows["lower"], rows["upper"]).mean())


def loss_of(case: Case, predictions: pd.DataFrame) -> float:
    if case.data.is_forecast:
        return mase(case, predictions)
    return float(table_loss(case, predictions)(np.ones(len(predictions))))


def difference_interval(case: Case, first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """The 95% interval of the first loss minus the second, resampling test rows in pairs."""
    first_loss, second_loss = table_loss(case, first), table_loss(case, second)
    random, rows = np.random.default_rng(0), len(first)
    resamples = (
        np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in range(RESAMPLES)
    )
    differences = [first_loss(counts) - second_loss(counts) for counts in resamples]
    return np.nanquantile(differences, [0.025, 0.975])
