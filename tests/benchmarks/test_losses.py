import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from benchmarks import losses


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10_000))
def test_table_losses_agree_with_scikit_learn_on_resampled_rows(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(0, 3, 60)
    picked = np.repeat(np.arange(60), counts)

    truth, scores = random.integers(0, 2, 60), random.random(60).round(1)
    loss = losses.auc_loss(pd.Series(truth), pd.DataFrame({"1": scores, "0": 1 - scores}))
    assert loss(counts) == pytest.approx(1 - metrics.roc_auc_score(truth[picked], scores[picked]))

    truth, shares = random.integers(0, 3, 60), random.dirichlet(np.ones(3), 60)
    shuffled = pd.DataFrame(shares, columns=["0", "1", "2"])[["2", "0", "1"]]
    expected = metrics.log_loss(truth[picked], shares[picked], labels=[0, 1, 2])
    assert losses.log_loss(pd.Series(truth), shuffled)(counts) == pytest.approx(expected)

    loss = losses.rmse(pd.Series(truth), pd.DataFrame({"prediction": scores}))
    expected = metrics.root_mean_squared_error(truth[picked], scores[picked])
    assert loss(counts) == pytest.approx(expected)


def test_mase_scales_each_series_and_leaves_out_the_constant_one(data_sets):
    (case,) = data_sets["panel"].cases()
    actuals = case.tables[1]
    forecast = actuals[["id", "time"]].assign(prediction=actuals["y"] + 10).iloc[::-1]
    assert losses.loss_of(case, forecast) == pytest.approx((10 / 2 + 10 / 10) / 2)


def test_coverage_counts_values_on_a_bound(data_sets):
    case = data_sets["lone"].cases()[0]
    actuals = case.tables[1]
    forecast = actuals[["id", "time"]].assign(
        prediction=0.0, lower=actuals["y"] + [-1, 0, 1, -5], upper=actuals["y"] + [1, 0, 2, 5]
    )
    assert losses.coverage(case, forecast) == 0.75


def test_missing_predictions_are_refused_not_skipped(data_sets):
    (case,) = data_sets["panel"].cases()
    with pytest.raises(ValueError, match="not every test row"):
        losses.loss_of(case, case.tables[1].rename(columns={"y": "prediction"}).iloc[1:])
    (case,) = data_sets["regression"].cases()
    with pytest.raises(ValueError, match="not every test row"):
        losses.loss_of(case, pd.DataFrame({"prediction": [np.nan] + [0.0] * 99}))


def test_bootstrap_pairs_rows(data_sets):
    (case,) = data_sets["regression"].cases()
    errors = np.random.default_rng(1).normal(size=100)
    truth = case.tables[1]["y"].to_numpy()
    better, worse = (pd.DataFrame({"prediction": truth + errors * size}) for size in (1, 1.01))
    # Unpaired, a 1% difference on 100 rows would be lost in the noise.
    low, high = losses.difference_interval(case, worse, better)
    assert 0 < low < 0.01 * np.sqrt(np.mean(errors**2)) < high
