import math
import threading
from contextlib import nullcontext

import numpy as np
import pytest

from automl.execution.cross_validate import CrossValidation, TrialPruned
from automl.families import Stage
from automl.runtime import Clock
from tests.tables import mixed_table, task_of


@pytest.fixture(scope="module")
def task():
    return task_of(mixed_table("regression"), folds=3)


def training_on(task, errors, started=None, seconds=None):
    """Fold k is off by errors[k][s] at stage s, and freezes to (k, s). A stage takes a second."""
    done = []

    def stages(fold):
        if started is not None:
            started.append(fold)
        for stage, error in enumerate(errors[fold]):
            done.append(stage)
            predictions = task.truth.values[task.folds[fold], None] + error
            yield Stage(predictions, lambda stage=stage: (fold, stage))

    sources = [(stages(fold), rows) for fold, rows in enumerate(task.folds)]
    clock = Clock(0, seconds, now=lambda: len(done))
    return CrossValidation(task, sources, 2, clock, threading.Event())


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


def test_a_pruned_trial_costs_one_fold(task):
    started = []
    with pytest.raises(TrialPruned):
        training_on(task, [[5]] * 3, started).run(prune_above=1, must_finish=False)
    assert started == [0]


@pytest.mark.parametrize(("seconds", "far"), [(3, True), (15, True), (30, True), (90, False)])
def test_a_deadline_is_kept_and_only_an_early_one_is_far_from_convergence(task, seconds, far):
    errors = np.sqrt(1 + 4 * 0.85 ** np.arange(200))
    training = training_on(task, [errors] * 3, seconds=seconds)
    training.run(math.inf, must_finish=False)
    assert 0 <= training.clock.left() < 4
    assert training.cut_short
    # Training to the end would have left an error of 1.
    assert training.far_from_convergence == far == (errors[training.best_stage] > 1.05)


def test_training_that_ends_by_itself_is_not_cut_short(task):
    training = training_on(task, [[9, 5, 1]] * 3, seconds=100)
    training.run(math.inf, must_finish=False)
    assert not training.cut_short and not training.far_from_convergence


@pytest.mark.parametrize(("error", "pruned"), [(1.5, True), (-3, False), (0.5, False)])
def test_a_trial_goes_on_if_it_helps_the_ensemble_however_poor_it_is_alone(task, error, pruned):
    started, ensemble = [], np.ones(task.folds[0].stop)  # which is too high by 1
    with pytest.raises(TrialPruned) if pruned else nullcontext():
        training_on(task, [[99, error, 99]] * 3, started).run(math.inf, False, ensemble)
    assert started == ([0] if pruned else [0, 1, 2])
