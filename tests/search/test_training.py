import math
import threading

import numpy as np
import pytest

from automl.families.base import Stage
from automl.search.training import Hopeless, Training
from tests.tables import mixed_table, task_of


@pytest.fixture(scope="module")
def task():
    return task_of(mixed_table("regression"), folds=3)


def training_on(task, errors, started=None):
    """Fold k is off by errors[k][s] at stage s, and freezes to (k, s)."""

    def stages(fold):
        if started is not None:
            started.append(fold)
        for stage, error in enumerate(errors[fold]):
            predictions = task.truth.values[task.folds[fold], None] + error
            yield Stage(predictions, lambda stage=stage: (fold, stage))

    sources = [(stages(fold), points) for fold, points in enumerate(task.folds)]
    return Training(task, sources, 2, math.inf, threading.Event())


def test_a_fold_is_scored_at_the_stage_that_the_others_prefer(task):
    training = training_on(task, [[9, 0, 5, 9, 9], [9, 2, 1, 9, 9], [9, 2, 1, 9, 9]])
    training.run(math.inf, must_finish=False)
    errors = training.predictions()[:, 0] - task.truth.values
    np.testing.assert_allclose([errors[fold][0] for fold in task.folds], [5, 2, 2])
    assert training.predictors() == [(0, 1), (1, 1), (2, 1)]


def test_a_fit_that_ends_early_keeps_its_last_stage(task):
    training = training_on(task, [[3], [3, 2, 1], [3, 2, 1]])
    training.run(math.inf, must_finish=False)
    assert training.predictors() == [(0, 0), (1, 2), (2, 2)]


def test_a_hopeless_trial_costs_one_fold(task):
    started = []
    with pytest.raises(Hopeless):
        training_on(task, [[5]] * 3, started).run(hopeless_above=1, must_finish=False)
    assert started == [0]
