"""What a model file and a report must not give away."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import automl
from automl.families.tabular import Fold, naive_bayes
from automl.features.matrix import Features
from automl.features.target_encoding import fit_group_means
from automl.storage.archive import components_in
from tests.tables import mixed_table, quick_sweep


def stored_bytes(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def assert_no_row_among(centres, rows):
    """No centre is much closer to a row than that row's own nearest neighbour is."""
    rows = np.unique(rows, axis=0)
    spacing = np.sort(cdist(rows, rows))[:, 1]
    assert (cdist(centres, rows) / spacing).min() > 0.05


@pytest.mark.parametrize("family", ["kernel_ridge", "svm"])
@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_kernel_members_store_no_row_even_if_rows_repeat(tmp_path, family, kind):
    table = mixed_table(kind, 150)
    table = pd.concat([table, table[:20], table[:20]])
    quick_sweep(table, tmp_path, families=family, max_trials=1)
    model = automl.load(tmp_path)
    values = model.encoder.encode(table)
    member = next(each for each in model.ensemble.members if each.family == family)
    for predictor in member.predictors:
        features = values
        for step in getattr(predictor, "steps", ()):
            features = step.apply(features)
        [kernel] = [each for each in components_in(predictor) if hasattr(each, "vectors")]
        rows = kernel.design.apply(features.values)
        assert_no_row_among(kernel.vectors, rows @ getattr(kernel, "stretch", np.eye(len(rows.T))))
    assert model.privacy_note() == ""


def test_a_hierarchical_clustering_stores_no_row(tmp_path):
    table = mixed_table().drop(columns="y")
    options = {"task": "clustering", "target": None, "families": "hierarchical", "max_trials": 1}
    model = quick_sweep(table, tmp_path, **options).model
    rows = model.design.apply(model.encoder.encode(table).values)
    assert_no_row_among(model.ensemble.members[0].predictors[0].vectors, rows)
    assert model.privacy_note() == ""


def fold_of(values, y, classes=0):
    x = Features(np.array(values, np.float32), np.zeros(len(values[0]), int))
    return Fold(x, np.array(y), None, x, classes, 0)


def test_target_encoding_forgets_combinations_of_under_three_rows():
    fold = fold_of([[1, 1]] * 3 + [[1, 2]] * 2 + [[2, 1]], [9.0, 9, 9, 1, 1, 4])
    step = fit_group_means(fold, [((0, 1.0), (1, 1.0))])[0]
    assert step.keys.tolist() == step.keys_of(fold.x.values[:1])[0].tolist()
    alone = fold_of([[1, 1], [1, 2], [2, 1]], [1.0, 2, 3])
    step = fit_group_means(alone, [((0, 1.0), (1, 1.0))])[0]
    assert not np.isin(step.keys_of(alone.x.values), step.keys).any()
    assert not step.apply(alone.x).values[:, 2:].any()


def test_naive_bayes_does_not_store_the_only_row_of_a_class():
    values = np.random.default_rng(0).normal(size=(41, 3))
    fold = fold_of(values, [0, 1] * 20 + [2], classes=3)
    bayes = next(naive_bayes.fit(fold, {"smoothing": 0.1})).freeze()
    means = (bayes.weights / (-2 * bayes.squares)).T
    np.testing.assert_allclose(means[2], bayes.design.apply(values).mean(axis=0), atol=1e-5)


def test_neighbours_rank_but_are_saved_only_when_named(tmp_path, monkeypatch):
    written = automl.search.space._read_built_in("regression.toml")
    kept = ("baseline", "linear", "nearest_neighbours")
    written["families"] = {name: written["families"][name] for name in kept}
    monkeypatch.setattr("automl.search.space._read_built_in", lambda _: dict(written, portfolio=[]))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    table["y"] = table["a"] * table["b"]

    run = quick_sweep(table, tmp_path / "default", max_trials=5)
    [best] = run.leaderboard.query("family == 'nearest_neighbours'").itertuples()
    assert best.rank == 1 and "keeps training rows" in best.note
    assert not any(best.model in members for members in run.leaderboard["members"])
    assert run.model.privacy_note() == ""

    notes = automl.export_model(run, tmp_path / "m.automl", model=best.model)
    assert notes[-1] == f"The model holds encoded training rows, in {best.model!r}."
    named = quick_sweep(table, tmp_path / "named", families=["linear", "nearest_neighbours"])
    assert "nearest_neighbours" in named.model.privacy_note()
    assert named.model.privacy_note() in named.summary.notes


@pytest.fixture(scope="module")
def patients():
    table = mixed_table(rows=200)
    table.loc[:1, "town"] = "Tiny Hamlet"
    return table.assign(
        email=[f"p{n}@clinic.example" if n % 5 else None for n in range(200)],
        ssn=[f"900-00-{n // 4:04}" for n in range(200)],
        salary=7_654_321 + np.arange(200) // 4,
        patient_id=8_765_432 + np.arange(200),
    )


SECRETS = ["clinic.example", "Tiny Hamlet", "900-00-", "7,654,3", "8,765,"]


@pytest.mark.parametrize("task", ["classification", "clustering"])
def test_rare_labels_and_unused_columns_stay_out_of_the_model_and_report(tmp_path, patients, task):
    run = quick_sweep(patients, tmp_path, task=task, drop=["ssn", "salary"], max_trials=2)
    model, page = stored_bytes(tmp_path / "model.automl"), run.report.read_text()
    assert b"town 3" in model and "green (" in page
    assert [word for word in SECRETS if word.encode() in model or word in page] == []


def test_a_profile_page_shows_no_values_of_unused_columns(tmp_path, patients):
    automl.profile(patients, tmp_path / "page.html", target="y", drop=["ssn", "salary"])
    page = (tmp_path / "page.html").read_text()
    assert "patient_id" in page
    assert [word for word in SECRETS if word in page] == []
