"""Made-up series, and a forecaster built from one family without a search."""

import numpy as np
import pandas as pd

from automl.families import find_family
from automl.model.base import Metadata
from automl.model.ensemble import Ensemble, Member
from automl.model.forecaster import Forecaster
from automl.search.space import built_in_space
from automl.settings import Settings
from automl.tasks.forecasting import Forecasting

SPACE = built_in_space(Forecasting).families
QUICK = {"rows": 2000, "rounds": 20, "stages": 4, "width": 32}


def sales(series=4, days=140, seed=0, noise=1.0):
    """A weekly shape on a level that differs by store, lifted on promotion days."""
    random = np.random.default_rng(seed)
    table = pd.MultiIndex.from_product(
        [[f"s{i}" for i in range(series)], pd.date_range("2023-01-02", periods=days)],
        names=["store", "date"],
    ).to_frame(index=False)
    level = np.repeat(30.0 + 10 * (np.arange(series) % 5), days)
    shape = np.array([0, 1, 2, 3, 6, 12, -8])[table.date.dt.day_of_week]
    table["promo"] = (random.random(len(table)) < 0.2).astype(int)
    table["units"] = level + shape + 15 * table.promo + noise * random.standard_normal(len(table))
    return table


def plan(table, **options):
    ids = ["store"] if "store" in table else []
    settings = {"target": "units", "time_column": "date", "horizon": 7, "id_columns": ids}
    return Forecasting.plan(table, Settings.of(settings | options))


def last_stage(task, name, fit, **params):
    family = find_family("forecasting", name)
    *_, last = task.train(family, SPACE[name].complete(QUICK | params), fit, 1)
    return last


def forecaster(table, name="seasonal_naive", params=None, **options):
    task, params = plan(table, **options), params or {}
    fits = range(len(task.fits(SPACE[name].family)))
    backtests = np.vstack([last_stage(task, name, fit, **params).predictions for fit in fits])
    member = Member(name, name, {}, 1, 1.0, [last_stage(task, name, None, **params).freeze()])
    metadata = Metadata(name, "forecasting", task.metric.name, 0.0, task.validation, {})
    return Forecaster.build(metadata, Ensemble("mean", [member]), task, backtests)
