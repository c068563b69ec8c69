import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

from automl.errors import DataError, DataWarning
from tests.series import forecaster, plan, sales

TABLE = sales(days=161)
PAST, NEXT_WEEK, LATER = (
    TABLE[TABLE.date.between(first, last)]
    for first, last in [
        ("2023-01-01", "2023-05-21"),
        ("2023-05-22", "2023-05-28"),
        ("2023-05-29", "2023-06-04"),
    ]
)


def test_a_forecast_has_the_ids_as_given_then_time_and_bounds():
    table = PAST.assign(store=PAST.store.str[1].astype(int) * 5, item="007")
    forecast = forecaster(table, id_columns=["store", "item"]).predict()
    assert list(forecast) == ["store", "item", "date", "prediction", "lower", "upper"]
    assert forecast.store.unique().tolist() == [0, 5, 10, 15]
    assert set(forecast.item) == {"007"}


@pytest.mark.parametrize("as_rows", [False, True])
def test_newer_history_moves_the_forecast_on(as_rows):
    model = forecaster(PAST)
    for newer in (NEXT_WEEK, pd.concat([PAST, NEXT_WEEK])):
        forecast = model.predict(newer) if as_rows else model.predict(history=newer)
        assert forecast.date.tolist() == LATER.date.tolist()
        assert forecast.prediction.tolist() == NEXT_WEEK.units.tolist()
    assert model.predict().date.tolist() == NEXT_WEEK.date.tolist()


@pytest.mark.parametrize("name", ["linear", "arima"])
def test_a_series_that_came_after_the_sweep_is_forecast(name):
    model = forecaster(PAST, name, folds=2)
    newcomer = PAST[PAST.store == "s1"].assign(store="a newcomer")
    with pytest.warns(DataWarning, match="no newer history.*'s0'"):
        forecast = model.predict(history=newcomer).groupby("store").prediction
    np.testing.assert_allclose(forecast.get_group("a newcomer"), forecast.get_group("s1"), 1e-5)


def test_missing_future_values_are_named_and_the_template_supplies_them():
    model = forecaster(PAST, "regression", known_columns=["promo"])
    with pytest.raises(DataError, match=r"'promo' for 28 more rows, from 2023-05-22 to 2023-05-28"):
        model.predict()
    with pytest.raises(DataError, match=r"1 more rows, from 2023-05-28 to 2023-05-28, of 's3'"):
        model.predict(NEXT_WEEK.drop(columns="units")[:-1])
    template = model.future()
    assert list(template) == ["store", "date", "promo"]
    forecast = model.predict(template.assign(promo=NEXT_WEEK.promo.to_numpy()))
    np.testing.assert_allclose(forecast.prediction, NEXT_WEEK.units, atol=6)
    # A test file has the answers too: they are not looked at.
    with pytest.warns(DataWarning, match="ignored"):
        pd.testing.assert_frame_equal(model.predict(NEXT_WEEK.assign(units=1e9)), forecast)


def test_history_and_future_rows_may_share_a_table():
    model = forecaster(PAST, "regression", known_columns=["promo"])
    together = model.predict(pd.concat([NEXT_WEEK, LATER.assign(units=np.nan)]))
    pd.testing.assert_frame_equal(together, model.predict(LATER, history=NEXT_WEEK))
    assert together.date.tolist() == LATER.date.tolist()


def test_evaluate_matches_scores_worked_out_by_hand():
    model = forecaster(PAST)
    history, actual = (
        t.pivot(index="date", columns="store", values="units") for t in (PAST, NEXT_WEEK)
    )
    forecast = history[-7:].to_numpy()
    error = (actual - forecast).abs()
    bounds = model.predict()
    expected = {
        "mase": (error.mean() / history.diff(7).abs().mean()).mean(),
        "rmsse": np.sqrt((error**2).mean() / (history.diff(7) ** 2).mean()).mean(),
        "smape": (2 * error / (actual + forecast)).mean().mean(),
        "wape": error.sum().sum() / actual.sum().sum(),
        "mae": error.mean().mean(),
        "rmse": np.sqrt((error**2).mean().mean()),
        "normalized_rmse": (np.sqrt((error**2).mean()) / (history.max() - history.min())).mean(),
        "coverage": NEXT_WEEK.units.reset_index(drop=True)
        .between(bounds.lower, bounds.upper)
        .mean(),
    }
    deciles = {0.5: bounds.prediction}
    for share in (0.1, 0.2, 0.3, 0.4):
        wide = model.predict(level=100 - 200 * share)
        deciles |= {share: wide.lower, 1 - share: wide.upper}
    pinball = [mean_pinball_loss(NEXT_WEEK.units, each, alpha=q) for q, each in deciles.items()]
    expected["quantile_loss"] = 2 * np.mean(pinball) / NEXT_WEEK.units.mean()
    assert model.evaluate(NEXT_WEEK.sample(frac=1, random_state=0)) == pytest.approx(expected)


def test_actuals_past_one_horizon_are_forecast_in_turn():
    scores = forecaster(PAST).evaluate(pd.concat([NEXT_WEEK, LATER]))
    errors = TABLE.groupby("store").units.diff(7)[NEXT_WEEK.index.union(LATER.index)]
    assert scores["mae"] == pytest.approx(errors.abs().mean())


@pytest.mark.parametrize("level", [50, 80, 95])
def test_intervals_hold_their_share_at_every_step(level):
    random = np.random.default_rng(0)
    walks = np.cumsum(random.standard_normal((1500, 66)), axis=1) * random.lognormal(size=(1500, 1))
    table = pd.DataFrame(walks).rename_axis(index="store", columns="date").stack()
    table = table.rename("units").reset_index()
    forecast = forecaster(table[table.date < 60], "naive", horizon=6).predict(level=level)
    covered = (
        table[table.date >= 60].units.reset_index(drop=True).between(forecast.lower, forecast.upper)
    )
    np.testing.assert_allclose(covered.groupby(forecast.date).mean(), level / 100, atol=0.04)


def test_backtests_follow_each_other_and_report_the_table_s_own_values():
    task = plan(PAST, folds=3)
    points = task.validation_table(np.zeros((len(task.truth), 1)))
    starts = points.groupby("fold").date.min().dt.strftime("%m-%d")
    assert starts.tolist() == ["05-01", "05-08", "05-15"]
    joined = points.merge(PAST, on=["store", "date"])
    assert len(joined) == 84
    assert joined.actual.tolist() == joined.units.tolist()


def made_up_values(kind, series, random):
    """87 steps of series that differ in size and in noise."""
    size, noise = random.lognormal(0, [[[1]], [[0.4]]], (2, series, 1))
    noise = noise * random.standard_normal((series, 87))
    wave = np.sin(2 * np.pi * (np.arange(87) / 7 + random.random((series, 1))))
    shapes = {"walk": noise.cumsum(axis=1), "seasonal": 10 * wave + noise, "noise": 3 * noise}
    if kind == "counts":
        return random.poisson(2 * size, noise.shape).astype(float)
    return size * (np.exp(noise / 2) if kind == "skewed" else 100 + shapes[kind])


def last_values(values, lengths, first_store=0):
    """A table of each series' last `lengths` values before step 80."""
    stores, steps = np.nonzero(np.arange(80) >= 80 - lengths[:, None])
    dates = pd.Timestamp("2023-01-02") + pd.to_timedelta(steps, "D")
    return pd.DataFrame(
        {"store": stores + first_store, "date": dates, "units": values[stores, steps]}
    )


def covered(forecast, values):
    actual = pd.Series(values[:, 80:].ravel(), forecast.index)
    return actual.between(forecast.lower, forecast.upper)


@pytest.mark.parametrize("short_in_sweep", [0, 300])
@pytest.mark.parametrize("kind", ["noise", "walk", "seasonal", "skewed", "counts"])
def test_intervals_of_new_series_hold_their_level(kind, short_in_sweep):
    random = np.random.default_rng(0)
    lengths = np.concatenate([np.full(150, 80), random.integers(1, 21, short_in_sweep)])
    model = forecaster(last_values(made_up_values(kind, len(lengths), random), lengths), "theta")
    lengths = np.repeat([1, 2, 3, 6, 12, 20, 80], 400)
    values = made_up_values(kind, len(lengths), random)
    history = last_values(values, lengths, first_store=1000)
    for level, slack in [(50, 0.09), (80, 0.07), (95, 0.04)]:
        forecast = model.predict_quietly(history=history, level=level).query("store >= 1000")
        shares = covered(forecast, values).groupby(np.repeat(lengths, 7)).mean()
        np.testing.assert_allclose(shares, level / 100, atol=slack)


def test_intervals_of_new_series_follow_earlier_launches():
    random = np.random.default_rng(0)
    lengths = np.concatenate([np.full(200, 80), random.integers(12, 60, 1000), np.full(300, 2)])
    values = 100 + random.standard_normal((len(lengths), 87))
    age = np.arange(87) - (80 - lengths[:, None])
    values[200:] *= np.minimum((1 + age[200:]) / 8, 1)
    forecast = forecaster(last_values(values, lengths), "naive").predict(level=90)[-2100:]
    assert covered(forecast, values[-300:]).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_bounds_are_finite_on_small_ragged_tables(seed):
    random = np.random.default_rng(seed)
    lengths = np.append([80, 30], random.integers(1, 30, random.integers(0, 3) ** 3))
    values = random.poisson(random.lognormal(-1, 2, (len(lengths), 1)), (len(lengths), 87))
    table = last_values(np.where(random.random(values.shape) < seed / 15, np.nan, values), lengths)
    forecast = forecaster(table, "average").predict()
    assert forecast.prediction.between(forecast.lower, forecast.upper).all()
    assert np.isfinite(forecast.upper).all()
