"""Picks the task for a table."""

import pandas as pd

from automl.data.dataset import prepare
from automl.settings.sweep import Settings
from automl.tasks.base import Task
from automl.tasks.classification import Classification
from automl.tasks.clustering import Clustering
from automl.tasks.regression import Regression


def plan_task(table: pd.DataFrame, settings: Settings) -> Task:
    if settings.horizon:
        from automl.tasks.forecasting import Forecasting

        return Forecasting.plan(table, settings)
    if settings.task == Clustering.name:
        return Clustering.plan(table, settings)
    dataset = prepare(table, settings)
    has_classes = dataset.target is not None and dataset.target.classes is not None
    return (Classification if has_classes else Regression).of(dataset, settings)
