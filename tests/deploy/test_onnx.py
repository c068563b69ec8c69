import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import automl
from automl import export_model
from automl.deploy.onnx import members
from automl.errors import StorageError
from automl.families.tabular.linear import Linear
from automl.search.space import built_in_space
from automl.storage.archive import components_in
from automl.tasks.classification import Classification
from automl.tasks.regression import Regression
from tests import customers as tables
from tests.storage.make_fixtures import BOOSTERS, lacks

QUICK = {"target": "y", "folds": 2, "workers": 1, "quiet": True}


def run_graph(session, rows):
    """As a user would, knowing only the graph's inputs."""
    feed = {}
    for each in session.get_inputs():
        assert each.shape == ["n", 1]
        cells = rows[[each.name]]
        is_text = each.type == "tensor(string)"
        kind = "d" if each.type == "tensor(double)" else "f"
        feed[each.name] = (
            cells.fillna("").astype(str).to_numpy() if is_text else cells.to_numpy(kind)
        )
    return session.run(None, feed)


def check(run, tmp_path, rows, name=None):
    export_model(run, tmp_path / "m.onnx", model=name)
    export_model(run, tmp_path / "m.automl", model=name)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    agree(session, automl.load(tmp_path / "m.automl"), rows)
    return session


def agree(session, model, rows):
    results = run_graph(session, rows)
    assert session.get_outputs()[0].name == "prediction"
    if model.metadata.task == "regression":
        expected = model.predict(rows)
        np.testing.assert_allclose(results[0], expected, rtol=1e-9, atol=2e-5 * expected.std())
    else:
        np.testing.assert_allclose(results[1], model.predict_proba(rows), atol=1e-5)
        assert results[0].tolist() == model.predict(rows).tolist()


def new_rows():
    rows = tables.customers(200, 5)[0]
    rows.loc[::7, "town"], rows.loc[::9, "age"], rows.loc[::11, "member"] = "elsewhere", None, None
    rows.loc[::13, "income (k€)"] = np.inf
    return rows


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("name", [None, "weighted_vote", "majority_vote", "baseline"])
def test_the_graph_agrees_with_the_model(runs, tmp_path, kind, name):
    assert set(runs(kind).leaderboard.dropna(subset="score")["family"]) >= tables.SMALL.keys()
    session = check(runs(kind), tmp_path, new_rows(), name)
    assert [each.name for each in session.get_inputs()] == list(new_rows().columns)


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_every_family_that_needs_no_extra_converts(tmp_path, kind):
    task = {"binary": Classification, "regression": Regression}[kind]
    plain = {name for name, each in built_in_space(task).families.items() if not each.family.needs}
    others = sorted(plain - tables.SMALL.keys() - {"baseline"} | {"kernel_ridge"})
    options = {"families": others, "max_trials": 2 * len(others)}
    run = automl.sweep(tables.labelled(kind, 120), out=tmp_path / "run", **options, **QUICK)
    check(run, tmp_path, new_rows(), "majority_vote")
    assert len(automl.load(tmp_path / "m.automl").ensemble.members) == len(others)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_the_boosters_of_the_extra_convert(tmp_path, kind):
    if missing := lacks("boosters"):
        pytest.skip(f"needs {missing}")
    options = {"space": BOOSTERS, "max_trials": 2}
    run = automl.sweep(tables.labelled(kind, 120), out=tmp_path / "run", **options, **QUICK)
    check(run, tmp_path, new_rows(), "weighted_vote")
    assert len(automl.load(tmp_path / "m.automl").ensemble.members) == 2


def test_log_targets_poisson_and_missing_markers(tmp_path):
    table = tables.labelled("regression")
    table["debt"] = table["debt"].fillna(-200)
    quick = {"learning_rate": 0.5, "num_leaves": 4}
    space = {"lightgbm": quick | {"objective": "poisson"}, "extra_trees": {"log_target": True}}
    options = {"space": space, "missing": ["-200"], "max_trials": 2}
    run = automl.sweep(table, out=tmp_path / "run", **options, **QUICK)
    check(run, tmp_path, table, "weighted_vote")


def test_many_categories_a_threshold_and_calibration(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"zip": random.integers(0, 90, 3000), "_1": random.normal(size=3000)})
    table["y"] = table["zip"] % 3 + table["_1"] > 1
    space = {"lightgbm": {"learning_rate": 0.5}, "naive_bayes": {"smoothing": 0.1}}
    options = {"types": {"zip": "category"}, "threshold": 0.3, "positive_class": False}
    run = automl.sweep(table, out=tmp_path / "run", space=space, max_trials=2, **options, **QUICK)
    rows = table.assign(zip=table["zip"] + 5.0)  # spelt 5.0, and some are unseen
    session = check(run, tmp_path, rows, "greedy_ensemble")
    assert automl.load(tmp_path / "m.automl").inverse_temperature != 1
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [False, True]
    check(run, tmp_path, rows, "weighted_vote")
    check(run, tmp_path, rows, "stacked_ensemble")


def test_embeddings_group_features_and_the_numbers_in_labels(tmp_path):
    random = np.random.default_rng(0)
    grams, (a, b) = random.integers(1, 90, 1500), random.normal(size=(2, 1500))
    table = pd.DataFrame(
        {"pack": [f"{n}g" if n % 2 else f"box {n}" for n in grams], "a": a, "b": b}
    )
    table["y"] = np.exp(np.sin(3 * a) * np.sin(3 * b)) * grams
    table.loc[::9, "a"], table.loc[::11, "pack"] = np.nan, None
    added = {"binned_pairs": 4, "selected_crosses": 12}
    space = {
        "lightgbm": added | {"learning_rate": 0.5, "group_scores": 12},
        "neural_network": added | {"embedding_size": 2, "width": 16, "objective": "tweedie"},
    }
    options = {"space": space, "max_trials": 2, "types": {"pack": "category"}}
    run = automl.sweep(table, out=tmp_path / "run", **options, **QUICK)
    check(run, tmp_path, table.replace({"pack": {"1g": "unseen 5"}}), "weighted_vote")
    kinds = {type(each).__name__ for each in components_in(automl.load(tmp_path / "m.automl"))}
    assert kinds >= {"LabelParts", "Embeddings", "GroupScores", "GroupMeans", "Crosses"}


def test_values_that_mean_more_than_their_size(tmp_path):
    random = np.random.default_rng(0)
    fees = np.append(random.uniform(-50, 50, 150).round(2), [0.0, np.nan])
    effects, picks = random.normal(size=len(fees)), random.integers(len(fees), size=3000)
    table = pd.DataFrame({"fee": fees[picks], "x": random.normal(size=3000), "y": effects[picks]})
    space = {"lightgbm": {"value_encoding": True, "max_bin": 8, "learning_rate": 0.3}}
    run = automl.sweep(table, out=tmp_path / "run", space=space, max_trials=1, **QUICK)
    assert run.model.metadata.score < 0.5 * effects.std()
    check(run, tmp_path, pd.DataFrame({"fee": [*fees, -0.0, 1e9], "x": 0.0}))


@pytest.fixture(scope="module")
def exported(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    session = check(runs("multiclass"), folder, new_rows(), "weighted_vote")
    return session, automl.load(folder / "m.automl")


NUMBER = st.floats(-1e6, 1e6, width=32) | st.sampled_from([np.nan, 0.0, 20.5, -np.inf])
ROW = dict.fromkeys(("age", "income (k€)", "debt"), NUMBER) | {
    "member": st.sampled_from(["Yes", "no", "TRUE", "0", "1.0", ""]),
    "town": st.sampled_from(["tÖwn 3", " tÖwn 4", "tO\u0308wn 5", "TÖWN 3", "?", ""]),
    "plan": st.sampled_from(["basic", "plus ", "nan", ""]),
}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.fixed_dictionaries(ROW), min_size=1, max_size=5))
def test_any_rows_agree(exported, rows):
    agree(*exported, pd.DataFrame(rows))


def test_a_graph_that_differs_is_not_written(runs, tmp_path, monkeypatch):
    right = members._CONVERTERS[Linear]
    monkeypatch.setitem(members._CONVERTERS, Linear, lambda it, x: right(it, x) * 1.01)
    with pytest.raises(StorageError, match="differs from the native model"):
        export_model(runs("binary"), tmp_path / "m.onnx", model="weighted_vote")
    assert not list(tmp_path.iterdir())


def test_dates_text_and_forecasts_are_refused_by_name(runs, command, tmp_path):
    table = tables.with_dates_and_text(tables.labelled("binary", 100))
    run = automl.sweep(table, out=tmp_path / "run", families=["linear"], max_trials=1, **QUICK)
    status, _, errors = command("export", run.path, "--out", tmp_path / "m.onnx")
    assert status == 2 and "'joined' (date), 'note' (text)" in errors
    status, _, errors = command("export", runs("forecasting").path, "--out", tmp_path / "m.onnx")
    assert status == 2 and "forecasting model has no ONNX form" in errors


def test_an_ensemble_without_the_custom_member_is_offered(command, tmp_path):
    space = {"lda": {"estimator": "sklearn.discriminant_analysis:LinearDiscriminantAnalysis"}}
    space |= {"svm": tables.SMALL["svm"]}
    run = automl.sweep(
        tables.labelled("binary"), out=tmp_path / "r", space=space, max_trials=2, **QUICK
    )
    arguments = ["export", run.path, "--trust", "--out", tmp_path / "m.onnx"]
    status, _, errors = command(*arguments)
    assert status == 2 and "cannot express 'lda_" in errors and "--model onnx_ensemble" in errors
    assert not (tmp_path / "m.onnx").exists()
    status, out, _ = command(*arguments, "--model", "onnx_ensemble")
    assert status == 0 and f"has roc_auc {out.split('roc_auc ')[1].split(':')[0]}," in errors


def test_rare_labels_agree_and_stay_out_of_the_graph(tmp_path):
    table = tables.labelled("regression")
    table.loc[::4, "town"] = [f"hamlet {n // 2}" for n in range(len(table[::4]))]
    run = automl.sweep(table, out=tmp_path / "run", families=["linear"], max_trials=1, **QUICK)
    check(run, tmp_path, pd.concat([table, new_rows()]))
    assert b"hamlet" not in (tmp_path / "m.onnx").read_bytes()


def test_timestamps_are_fed_in_float64_and_their_difference_is_learned(tmp_path):
    random = np.random.default_rng(0)
    start, wait = 1.7e12 + random.integers(10**11, size=400), random.integers(1, 60, 400)
    table = pd.DataFrame({"start": start, "end": start + wait, "x": wait % 2, "y": wait * 1.5})
    run = automl.sweep(
        table, out=tmp_path / "run", task="regression", families=["linear"], max_trials=1, **QUICK
    )
    session = check(run, tmp_path, table)
    types = [each.type for each in session.get_inputs()]
    assert types == ["tensor(double)", "tensor(double)", "tensor(float)"]
    np.testing.assert_allclose(run.model.predict(table), table["y"], atol=1)
    explained = run.model.explain(table[:5])
    np.testing.assert_allclose(explained.sum(axis=1), run.model.predict(table[:5]), atol=1e-3)
