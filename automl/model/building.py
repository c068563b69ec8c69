"""Picks the kind of model for a task."""

import pkgutil

import numpy as np

from automl.model.base import Card, Model
from automl.model.vote import Vote
from automl.tasks.base import Task

# Named, not imported: a sweep pays only for the task it runs.
_MODELS = {
    "classification": "automl.model.supervised:Classifier",
    "regression": "automl.model.supervised:Regressor",
    "clustering": "automl.model.clusterer:Clusterer",
    "forecasting": "automl.model.forecaster:Forecaster",
}


def build_model(card: Card, vote: Vote, task: Task, predictions: np.ndarray) -> Model:
    kind: type[Model] = pkgutil.resolve_name(_MODELS[task.name])
    return kind.build(card, vote, task, predictions)
