"""What every tabular family in the search spaces has to do."""

import importlib.util
import io
import threading

import numpy as np
import pytest

from automl.execution.cross_validate import TrialSpec, run_trial
from automl.families import Family
from automl.features.matrix import Features
from automl.search.space import Choices, built_in_space
from automl.storage.archive import read_archive
from automl.tasks.classification import Classification
from automl.tasks.regression import Regression
from tests.tables import KINDS, mixed_table, task_of

SPACES = {
    kind: built_in_space(Regression if kind == "regression" else Classification) for kind in KINDS
}
CASES = [(kind, name) for kind, space in SPACES.items() for name in space.families]
every_family = pytest.mark.parametrize(("kind", "name"), CASES)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def finished_trial(task, kind, name, **params):
    space = SPACES[kind].families[name]
    if not all(importlib.util.find_spec(module) for module in space.family.needs[1:]):
        pytest.skip(f"needs the {space.family.needs[0]} extra")
    params = dict(task.normalise(space.complete(params) | params))
    result = run_trial(task, TrialSpec(1, name, space.family, params, params), threading.Event())
    assert result.record.status == "ok", (result.record.note, params)
    return result, read_archive(io.BytesIO(result.models), "predictors")["predictors"]


@every_family
def test_it_learns_and_its_stored_model_predicts_any_row(kind, name):
    task = task_of(mixed_table(kind), folds=3)
    result, predictors = finished_trial(task, kind, name)
    constant, _ = finished_trial(task, kind, "baseline")
    if name != "baseline":
        measure = "rmse" if kind == "regression" else "accuracy"
        own, base = result.record.metrics[measure], constant.record.metrics[measure]
        assert own < 0.75 * base if kind == "regression" else own > base + 0.15

    seen = task.dataset.features
    odd = np.array([np.full(len(seen.levels), np.nan), np.where(seen.levels, 0, 1e30)], np.float32)
    rows = Features(np.concatenate([seen.values[:20], odd]), seen.levels)
    batch = predictors[0].predict(rows)
    assert batch.shape == (22, task.shape.outputs)
    assert np.isfinite(batch).all()
    if kind != "regression":
        assert (batch >= 0).all()
        np.testing.assert_allclose(batch.sum(axis=1), 1, atol=1e-6)
    alone = [predictors[0].predict(rows.take(slice(i, i + 1)))[0] for i in range(22)]
    np.testing.assert_allclose(alone, batch, rtol=1e-9, atol=1e-9)
    assert predictors[0].predict(rows.take(slice(0))).shape == (0, task.shape.outputs)


@every_family
def test_a_frozen_stage_predicts_what_the_stage_reported(kind, name):
    task = task_of(mixed_table(kind, rows=150), folds=2)
    result, _ = finished_trial(task, kind, name)
    stages = task.train(SPACES[kind].families[name].family, result.record.params, 0, 1)
    first = next(stages)
    next(stages, None)
    valid = task.dataset.features.take(task.splits.fits[0][1])
    np.testing.assert_allclose(first.freeze().predict(valid), first.predictions, atol=5e-3)


@every_family
def test_every_listed_choice_runs_with_weights_and_a_class_of_one_row(kind, name):
    table = mixed_table(kind, rows=80).assign(weight=np.arange(80) % 3)
    if kind == "multiclass":
        table.loc[1, "y"] = "unique"
    task = task_of(
        table, folds=2, weight_column="weight", metric=None if kind == "regression" else "f1"
    )
    parameters = SPACES[kind].families[name].parameters
    values = {
        key: each.choices if isinstance(each, Choices) else [each.default, each.low, each.high]
        for key, each in parameters.items()
    }
    for turn in range(max(map(len, values.values()), default=1)):
        params = {key: options[turn % len(options)] for key, options in values.items()}
        result, _ = finished_trial(task, kind, name, **params)
        assert result.predictions.shape == (len(task.truth), task.shape.outputs)


@pytest.mark.parametrize("name", ["linear", "naive_bayes", "lightgbm", "neural_network"])
def test_it_learns_from_free_text(name):
    random = np.random.default_rng(0)
    table = mixed_table()[["y"]]
    filler = [f"word{n}" for n in range(200)]
    cues = {"yes": ["great", "lovely", "superb"], "no": ["awful", "broken", "dull"]}
    table["review"] = [
        " ".join([*random.choice(filler, 6), random.choice(cues[y])]) for y in table.y
    ]
    result, _ = finished_trial(task_of(table, folds=3), "binary", name)
    assert result.record.score > 0.9


@pytest.mark.parametrize("custom", [False, True])
def test_only_a_users_estimator_gets_feature_and_fidelity_names_as_its_own(custom):
    task, seen = task_of(mixed_table(), folds=3), []
    family = Family(lambda *given: seen.extend(given) or [], None, custom=custom)
    params = {"depth": 2, "max_rows": 50, "crosses": 3, "top_columns": 2}
    list(task.train(family, params, 0, 1))
    fold, own = seen
    assert own == (params if custom else {"depth": 2})
    sizes = len(fold.x), fold.x.in_group("original").sum(), fold.x.in_group("arithmetic").sum()
    assert sizes == ((200, task.shape.columns, 0) if custom else (50, 2, 3))
