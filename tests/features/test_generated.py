"""Generated features have the values that pandas gives, and screening finds planted ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automl.families.tabular import Fold, screening
from automl.features.arithmetic import ADD, DIVIDE, MULTIPLY, NONE, SUBTRACT, Crosses
from automl.features.group_scores import GroupScores
from automl.features.matrix import Features
from automl.features.target_encoding import binned_terms, fit_group_means

OPERATIONS = {ADD: np.add, SUBTRACT: np.subtract, MULTIPLY: np.multiply, DIVIDE: np.divide}
COLUMN, OPERATION = st.integers(0, 2), st.sampled_from(list(OPERATIONS))
FORMULA = st.tuples(
    COLUMN, OPERATION, st.sampled_from([1.0, 0.25]), COLUMN, OPERATION | st.just(NONE), COLUMN
)
CELL = st.floats(width=32, allow_infinity=False)


def fold_of(values, y, levels=0):
    x = Features(values.astype(np.float32), np.broadcast_to(levels, values.shape[1]))
    return Fold(x, y, None, x, classes=0, seed=0)


@settings(derandomize=True, deadline=None)
@given(st.lists(FORMULA, min_size=1), st.lists(st.tuples(CELL, CELL, CELL), min_size=1))
def test_arithmetic_equals_numpys_and_overflow_is_missing(formulas, rows):
    values = np.array(rows, np.float32)
    found = Crosses.of(formulas).generate(Features(values, np.zeros(3, int)))
    for column, (a, first, factor, b, second, c) in zip(found.T, formulas, strict=True):
        with np.errstate(all="ignore"):
            expected = OPERATIONS[first](values[:, a], values[:, b] * np.float32(factor))
            expected = expected if second == NONE else OPERATIONS[second](expected, values[:, c])
        np.testing.assert_array_equal(column, np.where(np.isinf(expected), np.nan, expected))


def test_screening_finds_a_formula_of_three_columns():
    random = np.random.default_rng(0)
    values = random.uniform(1, 3, (3000, 8))
    formula = values[:, 1] * values[:, 4] / values[:, 6]
    fold = fold_of(values, formula + random.normal(0, 0.1, 3000))
    best = screening.select_crosses(fold, screening.rank_columns(fold), np.arange(8))[:2]
    added = pd.DataFrame(Crosses.of(best).generate(fold.x))
    # Two of the three columns reach about 0.8. Of near copies, screening keeps only one.
    assert added.corrwith(pd.Series(formula), method="spearman").abs().max() > 0.98


def test_group_scores_equal_those_of_pandas_and_screening_finds_the_pair():
    random = np.random.default_rng(0)
    codes = random.integers(0, 20, (20_000, 2))
    numbers = random.normal(size=(20_000, 2)) * (1 + codes[:, :1]) + 30 * np.sin(codes[:, :1])
    table = pd.DataFrame(np.hstack([codes, numbers]))
    table.loc[table[0] == 7, 0] = np.nan  # a missing category is a group too
    groups = table.groupby(0, dropna=False)[3]
    scores = ((table[3] - groups.transform("mean")) / groups.transform("std")).to_numpy()
    fold = fold_of(table.to_numpy(), scores, [20, 20, 0, 0])
    found = GroupScores.fit(fold.x, [(3, 0)]).generate(fold.x)[:, 0]
    large = codes[:, 0] > 6  # smoothing moves the narrow groups most
    np.testing.assert_allclose(found[large], scores[large], atol=0.03)
    pairs = screening.select_group_scores(fold, np.array([2, 3]), np.arange(2), np.arange(4))
    assert pairs[0] == (3, 0)


@pytest.mark.parametrize("outlier", [0.0, -1e30])
def test_binned_pairs_map_an_effect_of_place(outlier):
    random = np.random.default_rng(0)
    values = random.uniform(0, 1, (12_000, 4))
    effect = np.sin(14 * values[:, 0]) * np.sin(14 * values[:, 2])
    values[0, 0] = outlier
    fold = fold_of(values[:10_000], effect[:10_000] + random.normal(0, 0.5, 10_000))
    terms = binned_terms(fold.x, np.arange(4), np.empty(0, int))
    best = screening.select_binned_groups(fold, terms)[0]
    assert [column for column, _ in best] == [0, 2]
    means = fit_group_means(fold, [best])[0].generate(fold_of(values[10_000:], None).x)
    assert np.corrcoef(means[:, 0], effect[10_000:])[0, 1] > 0.85
