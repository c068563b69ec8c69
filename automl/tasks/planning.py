"""Picks the task for a table, or builds a stored run's task again."""

from typing import Any

import pandas as pd

from automl.settings import Settings
from automl.tasks import Plan, Task
from automl.tasks.classification import Classification
from automl.tasks.clustering import Clustering
from automl.tasks.dataset import Dataset, prepare, prepare_again
from automl.tasks.regression import Regression


def plan_task(table: pd.DataFrame, settings: Settings, stored: Plan | None = None) -> Task:
    if settings.horizon:
        from automl.tasks.forecasting import Forecasting

        decided = [stored.encoding, *stored.folds] if stored else []
        return Forecasting.plan(table, settings, *decided)
    if settings.task == Clustering.name:
        Clustering.check(settings)
    if stored is None:
        return task_of(prepare(table, settings), settings)
    return task_of(prepare_again(table, settings, stored.encoding), settings, stored.folds)


def task_of(dataset: Dataset, settings: Settings, folds: list[Any] | None = None) -> Task:
    if settings.task == Clustering.name:
        return Clustering(dataset, settings, folds)
    has_classes = dataset.target is not None and dataset.target.classes is not None
    return (Classification if has_classes else Regression).of(dataset, settings, folds)
