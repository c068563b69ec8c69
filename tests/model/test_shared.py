"""An ensemble's shared work gives what its models give one by one, and does nothing twice."""

import subprocess
import sys

import numpy as np
import pytest

import automl
from automl.features.arithmetic import Crosses
from automl.features.target_encoding import KeyedMeans
from automl.features.text import NGrams
from automl.model.ensemble import Ensemble, Member
from automl.model.shared import SharedWork
from tests import customers as tables
from tests.families.test_contract import finished_trial
from tests.tables import KINDS, task_of

FEATURES = {"crosses": 30, "selected_crosses": 12, "target_encoding": True, "category_pairs": 4}
TRIALS = [
    ("lightgbm", FEATURES | {"value_encoding": True}),
    ("lightgbm", FEATURES | {"num_leaves": 4, "top_columns": 3}),
    ("lightgbm", {"group_scores": 12, "binned_pairs": 4}),
    ("neural_network", FEATURES | {"embedding_size": 2}),
    ("neural_network", {"embedding_size": 3, "width": 8, "top_columns": 5}),
    ("neural_network", {"depth": 1, "width": 20, "ramps": 6, "top_columns": 4}),
    ("extra_trees", {"trees": 4}),
    ("linear", {}),
]


def members_of(kind, trials=TRIALS, **options):
    task = task_of(tables.with_dates_and_text(tables.labelled(kind)), folds=2, **options)
    members = [finished_trial(task, kind, name, **params)[1] for name, params in trials]
    return members, task.dataset.features


def together(members, x):
    shared = SharedWork(members, len(x.levels))
    table = shared.generated(x)
    return [shared.member(i, table, shared.scores(table)) for i in range(len(members))]


@pytest.mark.parametrize(
    ("kind", "options"), [*((k, {}) for k in KINDS), ("regression", {"time_column": "joined"})]
)
def test_members_predict_together_as_they_do_alone(kind, options):
    members, x = members_of(kind, **options)
    for found, models in zip(together(members, x), members, strict=True):
        np.testing.assert_allclose(
            found, np.mean([m.predict(x) for m in models], axis=0), 1e-9, 1e-12
        )


def test_a_generated_column_is_computed_once_and_only_if_it_is_read(monkeypatch):
    stumps = FEATURES | {"num_leaves": 2, "learning_rate": 1.0}
    [models], x = members_of("binary", [("lightgbm", stumps)])
    widths = {Crosses: [], KeyedMeans: []}
    for kind, seen in widths.items():

        def generate(step, x, original=kind.generate, seen=seen):
            seen.append(step.width)
            return original(step, x)

        monkeypatch.setattr(kind, "generate", generate)
    together([models] * 3, x)
    [crosses] = widths[Crosses]
    assert crosses <= sum(len(model.predictor.trees.used_columns) for model in models) < 60
    assert len(widths[KeyedMeans]) <= len(models)


def test_text_that_no_member_reads_is_not_encoded(tmp_path, monkeypatch):
    table = tables.with_dates_and_text(tables.labelled("binary"))
    options = {"families": "linear", "max_trials": 1, "workers": 1, "quiet": True}
    model = automl.sweep(table, "y", out=tmp_path / "run", **options).model
    monkeypatch.setattr(NGrams, "encode", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.predict(table)
    assert len(set(model.baseline().predict(table))) == 1


def test_refitted_members_replace_what_was_worked_out_for_the_old_ones():
    (first, second), x = members_of("binary", TRIALS[:2])
    ensemble = Ensemble("mean", [Member("a", "lightgbm", {}, 1, 1.0, first)])
    before = ensemble.shared_work(len(x.levels))
    assert ensemble.shared_work(len(x.levels)) is before
    ensemble.members[0].predictors = second
    assert ensemble.shared_work(len(x.levels)) is not before


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_alone_gives_what_it_gives_in_a_large_batch(runs, kind):
    model, rows = runs(kind).model, tables.labelled(kind, 60_000, 1)
    batch = model.outputs(rows)
    for row in range(0, len(rows), 5999):
        np.testing.assert_allclose(model.outputs(rows[row : row + 1])[0], batch[row], 0, 1e-6)


def test_predicting_needs_no_learners_library_and_writes_no_file(runs, tmp_path):
    program = """
import sys
sys.modules.update(lightgbm=None, sklearn=None)
import automl, pandas
rows = pandas.read_csv(sys.argv[2])
def watch(event, arguments):
    assert event != "open" or not set(arguments[1] or "") & set("wax+"), arguments
sys.addaudithook(watch)
print(len(automl.load(sys.argv[1]).predict(rows)))
"""
    tables.labelled("binary", 3000).to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-B", "-c", program, runs("binary").path, tmp_path / "rows.csv"]
    assert subprocess.check_output(command, text=True) == "3000\n"
