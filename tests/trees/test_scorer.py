"""The tree scorer against each library's own predictions, by both of its methods."""

import dataclasses
import re

import lightgbm
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn import ensemble

from automl.families.tabular.lightgbm import read_booster
from automl.families.tabular.trees import from_forest
from automl.trees import Trees, scorer
from automl.trees.readers import from_catboost, from_lightgbm, from_xgboost
from automl.trees.scorer import TreeScorer

QUIET = {"verbose": -1, "num_threads": 1}
LEVELS = [3, 40, 700]
seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def table(seed, classes=0, gaps=0.1, rows=900):
    """Three categories, a count with zeros and negatives, and two real numbers."""
    random = np.random.default_rng(seed)
    codes = [random.integers(0, count, rows) for count in LEVELS]
    x = np.column_stack([*codes, random.integers(-2, 3, rows), random.normal(size=(rows, 2))])
    y = np.sin(x[:, :3]).sum(axis=1) + x[:, 3] * x[:, 4] + x[:, 5]
    x[random.random(x.shape) < gaps] = np.nan
    y += np.isnan(x[:, 4])
    return x.astype(np.float32), y.argsort().argsort() * classes // rows if classes else y


def awkward_rows(x, trees, infinite=True):
    """Rows with missing, extreme and unseen values, and values on and beside the thresholds."""
    random = np.random.default_rng(0)
    odd = [np.nan, 0, -0.0, -0.5, -1, 1e-35, -1e-35, 1e-40, 0.5, 31, 32, 699, 5000, 3e9, -3e38]
    rows = x[random.integers(0, len(x), 700)]
    cells = random.random(rows.shape) < 0.15
    rows[cells] = random.choice(odd + [np.inf, -np.inf] * infinite, cells.sum())
    for row, split in enumerate(random.permutation(len(trees.columns))[:400]):
        threshold = trees.thresholds[split].clip(-1e38, 1e38)
        nearby = [threshold, *np.nextafter(threshold, np.float32([-np.inf, np.inf]))]
        rows[row, trees.columns[split]] = nearby[row % 3]
    return rows


def sums(trees, rows):
    """The walk's sums, once tiles and single rows have agreed with them."""
    walked = TreeScorer(trees)
    alone = np.vstack([walked(rows[i : i + 1]) for i in range(5)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "_COMPILING", np.inf)
        expected = walked(rows)
        patch.setattr(scorer, "_COMPILING", -np.inf)
        patch.setattr(scorer, "_APPLYING", 0)
        np.testing.assert_allclose(TreeScorer(trees)(rows), expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(alone, expected[:5], rtol=0, atol=1e-12)
    return expected


@seeded
@given(
    seed=st.integers(0, 999),
    classes=st.sampled_from([0, 2, 5]),
    leaves=st.sampled_from([2, 17, 40, 256, 400]),
    gaps=st.sampled_from([0, 0.2]),
)
def test_lightgbm(each_processor, seed, classes, leaves, gaps):
    x, y = table(seed, classes, gaps)
    task = {0: {}, 2: {"objective": "binary"}, 5: {"objective": "multiclass", "num_class": 5}}
    params = {"num_leaves": leaves, "min_data_in_leaf": 1, "max_bin": 1000, "min_data_in_bin": 1}
    params |= {"min_data_per_group": 2, "cat_smooth": 1, "extra_trees": seed % 2 == 1}
    data = lightgbm.Dataset(x, y, categorical_feature=[0, 1, 2])
    booster = lightgbm.train(QUIET | task[classes] | params, data, 8)
    model = read_booster(booster.model_to_string().encode())
    rows = awkward_rows(x, model.trees)
    expected = booster.predict(rows, raw_score=True, **QUIET).reshape(len(rows), -1)
    np.testing.assert_allclose(sums(model.trees, rows), expected, atol=1e-6)
    found = model.predict(rows)[:, classes == 2 :]
    np.testing.assert_allclose(found.ravel(), booster.predict(rows, **QUIET).ravel(), atol=1e-6)


def test_a_column_with_more_thresholds_than_a_byte_holds(each_processor):
    x = np.random.default_rng(0).normal(size=(3000, 1)).astype(np.float32)
    params = {"max_bin": 3000, "min_data_in_bin": 1, "min_data_in_leaf": 1, "num_leaves": 200}
    booster = lightgbm.train(QUIET | params, lightgbm.Dataset(x, np.sin(900 * x[:, 0])), 30)
    trees = from_lightgbm(booster.model_to_string().encode())
    assert len(np.unique(trees.thresholds)) > 3 * 255
    rows = awkward_rows(x, trees)
    np.testing.assert_allclose(sums(trees, rows)[:, 0], booster.predict(rows, **QUIET), atol=1e-6)


@pytest.mark.parametrize("objective", ["l1", "huber", "poisson", "tweedie"])
@pytest.mark.parametrize("min_rows", [5, 10_000])
def test_lightgbms_objectives_and_trees_without_a_split(objective, min_rows):
    x, y = table(0)
    params = {"objective": objective, "min_data_in_leaf": min_rows, "feature_pre_filter": False}
    booster = lightgbm.train(QUIET | params, lightgbm.Dataset(x, np.abs(y)), 5)
    found = read_booster(booster.model_to_string().encode()).predict(x)
    np.testing.assert_allclose(found[:, 0], booster.predict(x, **QUIET), atol=1e-6)


@seeded
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(["RandomForest", "ExtraTrees"]),
    classes=st.sampled_from([0, 2, 20]),
    min_leaf=st.sampled_from([1, 3, 10, 900]),
    gaps=st.sampled_from([0, 0.2]),
)
def test_scikit_learn(each_processor, seed, kind, classes, min_leaf, gaps):
    x, y = table(seed, classes, gaps)
    learner = getattr(ensemble, kind + ("Classifier" if classes else "Regressor"))
    forest = learner(5, min_samples_leaf=min_leaf, random_state=seed)
    forest.fit(x, y if classes else y + 1e6)
    outputs = classes or 1
    model = from_forest([tree.tree_ for tree in forest], np.arange(outputs), outputs)
    rows = awkward_rows(x, model.trees, infinite=False)  # which scikit-learn refuses
    with np.errstate(all="ignore"):
        expected = forest.predict_proba(rows) if classes else forest.predict(rows)[:, None]
    np.testing.assert_allclose(model.from_scores(sums(model.trees, rows)), expected, 0, 1e-6)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_xgboost(classes):
    xgboost = pytest.importorskip("xgboost")
    x, y = table(1, classes)
    learner = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    y = (
        np.minimum(y, np.arange(len(y)) % classes) if classes else y + 3
    )  # so that it has an intercept
    booster = learner(n_estimators=6, max_depth=9, n_jobs=1).fit(x, y).get_booster()
    trees = from_xgboost(booster)
    rows = awkward_rows(x, trees, infinite=False)
    expected = booster.inplace_predict(rows, predict_type="margin").reshape(len(rows), -1)
    np.testing.assert_allclose(sums(trees, rows), expected, atol=1e-5)


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
@pytest.mark.parametrize(("classes", "loss"), [(0, "RMSE"), (2, "Logloss"), (4, "MultiClass")])
def test_catboost(classes, loss, nan_mode):
    catboost = pytest.importorskip("catboost")
    x, y = table(2, classes)
    x[:, 0], x[:, 5] = 1, np.nan_to_num(x[:, 5])  # one that is unused, and one without gaps
    params = {"iterations": 6, "loss_function": loss, "nan_mode": nan_mode, "thread_count": 1}
    params |= {"logging_level": "Silent", "allow_writing_files": False}
    parts = [catboost.CatBoost(params | {"depth": depth}).fit(x.copy(), y) for depth in (1, 9)]
    model = catboost.sum_models(parts)
    trees = from_catboost(model)
    rows = awkward_rows(x, trees)
    expected = model.predict(rows.copy(), "RawFormulaVal").reshape(len(rows), -1)
    np.testing.assert_allclose(sums(trees, rows), expected, atol=1e-6)


def booster_text():
    x, y = table(3, classes=3)
    params = {"objective": "multiclass", "num_class": 3, "num_leaves": 5, "min_data_per_group": 5}
    data = lightgbm.Dataset(x, y, categorical_feature=[1])
    return lightgbm.train(QUIET | params, data, 2).model_to_string().encode(), x


TEXT, ROWS = booster_text()


def test_trees_side_by_side_read_their_own_columns_and_keep_their_own_outputs():
    booster = from_lightgbm(TEXT)
    forest = ensemble.ExtraTreesRegressor(3, random_state=0).fit(*table(4))
    deep = from_forest([tree.tree_ for tree in forest], np.arange(1), 1).trees
    both = Trees.side_by_side([booster, deep, booster.reading(np.arange(6)[::-1])])
    expected = [sums(booster, ROWS), sums(deep, ROWS), sums(booster, ROWS[:, ::-1])]
    np.testing.assert_allclose(sums(both, ROWS), np.hstack(expected), atol=1e-12)


def test_tiles_are_set_up_only_once_they_would_have_paid(monkeypatch):
    built = []
    monkeypatch.setattr(scorer, "Tiles", lambda *given: built.append(given))
    score = TreeScorer(from_lightgbm(TEXT))
    for _ in range(20):
        score(ROWS)
    assert not built
    score(ROWS.repeat(1200, axis=0))
    assert len(built) == 1


def test_too_few_columns_are_refused():
    with pytest.raises(ValueError, match="read 6 columns"):
        TreeScorer(from_lightgbm(TEXT))(ROWS[:, :3])


def followed_in_python(trees, row):
    """An IndexError where machine code would read outside an array."""
    total = np.zeros(trees.outputs)
    sets = {split: index for index, split in enumerate(trees.set_splits)}
    for link, target, width in zip(trees.roots, trees.targets, trees.widths, strict=True):
        while link >= 0:
            value = float(row[trees.columns[link]])
            right = trees.missing_right[link] if np.isnan(value) else value > trees.thresholds[link]
            if link in sets:
                words = trees.set_words[slice(*trees.set_bounds[sets[link] :][:2])].tolist()
                bits = sum(word << 32 * place for place, word in enumerate(words))
                right = not (value > -1 and bits >> int(value) & 1)
            link = trees.children[link, int(right)]
        total[np.arange(width) + target] += trees.values[np.arange(width) + ~link]
    return total


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.sampled_from([field.name for field in dataclasses.fields(Trees)][1:]),
    st.integers(0, 999),
    st.sampled_from([None, 0, 1, 2, 5, 23, 24, -1, -2, -30, -31, 2**31 - 1, -(2**31)]),
)
def test_damaged_arrays_are_refused_or_safe(name, place, slip):
    trees = from_lightgbm(TEXT)
    array = getattr(trees, name).copy()
    if slip is None:
        array = array[:-1]
    else:
        array.flat[place % array.size] = np.array(slip).astype(array.dtype)
    try:
        trees = dataclasses.replace(trees, **{name: array})
        found = sums(trees, ROWS[:20])
    except ValueError:
        return
    np.testing.assert_allclose(found, [followed_in_python(trees, row) for row in ROWS[:20]], 1e-9)


NUMBERS = [found.span() for found in re.finditer(rb"-?[\d.]+", TEXT[: TEXT.index(b"end of")])]
SLIPS = [b"", b"0", b"1", b"-1", b"9", b"-9", b"1 1", b"999999999", b"1e+999", b"nan", b"x", b"\n"]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(NUMBERS), st.sampled_from(SLIPS))
def test_damaged_lightgbm_text_is_refused_or_safe(span, slip):
    try:
        trees = from_lightgbm(TEXT[: span[0]] + slip + TEXT[span[1] :])
        found = sums(trees, ROWS[:20])
    except ValueError, IndexError:
        return
    np.testing.assert_allclose(found, [followed_in_python(trees, row) for row in ROWS[:20]], 1e-9)
