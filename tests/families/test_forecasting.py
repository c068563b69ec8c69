import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.forecasting.theta import ThetaModel
from statsmodels.tsa.statespace.sarimax import SARIMAX

from automl.families.forecasting.ets import smooth
from automl.model.file import load_model
from tests.series import SPACE, forecaster, last_stage, plan, sales

CONFIGURATIONS = [(name, {}) for name in SPACE if name != "chronos"] + [
    ("lightgbm", {"layout": "recursive", "anchor": "season"}),
    ("neural_network", {"layout": "window", "anchor": "season", "transform": "none"}),
    ("linear", {"layout": "window", "anchor": "last", "scale": "spread"}),
]
every_configuration = pytest.mark.parametrize(("name", "params"), CONFIGURATIONS)


def monthly(values):
    dates = pd.date_range("2010-01-01", periods=len(values), freq="MS")
    return pd.DataFrame({"date": dates, "units": values})


def trending_and_seasonal(seed, months=120):
    random, time = np.random.default_rng(seed), np.arange(months)
    level = 200 + time + np.cumsum(random.normal(0, 2, months))
    return level * (1 + 0.2 * np.sin(2 * np.pi * time / 12)) + random.normal(0, 3, months)


@every_configuration
def test_nothing_after_a_cutoff_changes_the_forecast_from_it(name, params):
    table = sales(series=3, days=90).assign(visits=lambda t: t.units * 2 + 1)
    table = table.drop(table.sample(frac=0.05, random_state=0).index)
    task = plan(table, known_columns=["promo"], folds=2)
    first = task.folds[0]
    cutoff = task.validation_table(np.zeros((len(task.truth), 1)))["date"].min()
    changed = table.copy()
    changed.loc[changed.date >= cutoff, ["units", "visits"]] *= -37.5
    other = plan(changed, known_columns=["promo"], folds=2)

    assert not np.allclose(task.truth.values[first], other.truth.values[first])
    np.testing.assert_array_equal(
        last_stage(task, name, 0, **params).predictions[first],
        last_stage(other, name, 0, **params).predictions[first],
    )


@every_configuration
def test_a_saved_model_forecasts_awkward_series_from_their_own_values(name, params, tmp_path):
    dates = pd.date_range(end="2023-04-01", periods=90)
    awkward = {
        "single": pd.Series([5.0], dates[-1:]),
        "short": pd.Series([1e6, 3e6, 2e6], dates[-3:]),
        "new": pd.Series(np.arange(9) % 2 + 700.0, dates[-9:]),
        "constant": pd.Series(7.0, dates),
        "zero": pd.Series(0.0, dates),
        "falling": pd.Series(np.linspace(90, 0.1, 90), dates),
        "sparse": pd.Series((np.arange(90) % 11 == 0) * 2.0, dates),
        "ended": pd.Series(np.arange(30) % 3 + 4000.0, dates[:30]),
    }
    rows = pd.concat(awkward, names=["store", "date"]).rename("units").reset_index()
    model = forecaster(pd.concat([sales(2, 90).drop(columns="promo"), rows]), name, params)
    model.save(tmp_path / "model.automl")
    forecast = load_model(tmp_path / "model.automl").predict()

    pd.testing.assert_frame_equal(forecast, model.predict())
    assert forecast.groupby("store").size().tolist() == [7] * 10
    assert (forecast.lower >= 0).all()
    assert forecast.prediction.between(forecast.lower, forecast.upper).all()
    by_store = forecast.groupby("store").prediction
    for store, expected in {"single": 5, "short": 2e6, "constant": 7, "zero": 0}.items():
        assert by_store.get_group(store).tolist() == pytest.approx([expected] * 7)
    assert by_store.get_group("new").between(680, 720).all()
    assert by_store.get_group("ended").between(3950, 4050).all()
    assert forecast[forecast.store == "ended"].date.min() == dates[30]


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("regression", {}),
        ("arima", {}),
        ("linear", {}),
        ("linear", {"layout": "recursive"}),
        ("lightgbm", {"rounds": 150}),
        ("neural_network", {"stages": 12}),
        ("neural_network", {"stages": 14, "layout": "window", "anchor": "level"}),
    ],
)
def test_a_known_covariate_is_used(name, params):
    table = sales(days=207)
    past, future = (table[side(table.date, "2023-07-21")] for side in (pd.Series.lt, pd.Series.ge))
    model = forecaster(past, name, params, known_columns=["promo"], folds=2)
    forecast = model.predict(future.drop(columns="units"))
    # Without the promotions, the error would be about 4.
    assert np.abs(forecast.prediction - future.units.to_numpy()).mean() < 2


@pytest.mark.parametrize("seed", range(3))
def test_theta_agrees_with_statsmodels(seed):
    values = trending_and_seasonal(seed)
    ours = forecaster(monthly(values), "theta", {"memory": 1.0}, horizon=12).predict()
    theirs = ThetaModel(values, period=12, method="multiplicative").fit().forecast(12)
    np.testing.assert_allclose(ours.prediction, theirs, rtol=0.003)


def test_the_ets_recursion_is_that_of_statsmodels():
    values, rates = trending_and_seasonal(0), [0.3, 0.05, 0.2, 0.9]
    theirs = ETSModel(
        pd.Series(values),
        trend="add",
        damped_trend=True,
        seasonal="add",
        seasonal_periods=12,
        initialization_method="known",
        initial_level=200,
        initial_trend=1,
        initial_seasonal=np.zeros(12),
    ).smooth(rates)
    ours, squares = smooth(values[None], np.array([rates]), np.array([200]), np.array([1]), 12, 18)
    np.testing.assert_allclose(ours[:, 0, 0], theirs.forecast(18), rtol=1e-4)
    assert squares.item() == pytest.approx(theirs.sse, rel=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2))
def test_fitted_ets_agrees_with_statsmodels(seed):
    values = trending_and_seasonal(seed)
    ours = forecaster(monthly(values), "ets", {"memory": 1.0}, horizon=12).predict()
    theirs = ETSModel(pd.Series(values), trend="add", seasonal="mul", seasonal_periods=12)
    np.testing.assert_allclose(ours.prediction, theirs.fit(disp=False).forecast(12), rtol=0.015)


def test_arima_undoes_its_differences_as_statsmodels_does():
    values, params = trending_and_seasonal(1), {"p": 0, "d": 1, "q": 1, "transform": "none"}
    ours = forecaster(monthly(values), "arima", params, horizon=18).predict()
    theirs = SARIMAX(values, order=(0, 1, 1), seasonal_order=(0, 1, 1, 12)).fit(disp=False)
    np.testing.assert_allclose(ours.prediction, theirs.forecast(18), rtol=0.005)


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("naive", {}, [35, 35]),
        ("seasonal_naive", {}, [24, 25]),
        ("drift", {"seasonal": False}, [36, 37]),
        ("drift", {"seasonal": True}, [36, 37]),
        ("average", {"statistic": "mean", "cycles": 4}, [33.5, 33.5]),
        ("average", {"season": "main", "cycles": 3}, [12, 13]),
    ],
)
def test_simple_forecasts(name, params, expected):
    forecast = forecaster(monthly(np.arange(36.0)), name, params, horizon=2).predict()
    assert forecast.prediction.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("method", "rate"), [("croston", 2), ("sba", 1.98), ("tsb", 2)])
def test_croston_finds_the_rate_of_demand(method, rate):
    params = {"method": method, "beta": 0.02}
    forecast = forecaster(monthly([0, 0, 6.0] * 20), "croston", params).predict()
    assert forecast.prediction.tolist() == pytest.approx([rate] * 7, rel=0.02)


def test_holidays_lower_the_forecast_for_the_next_one():
    dates = pd.date_range("2019-01-01", "2023-12-20")
    closed = dates.isin(USFederalHolidayCalendar().holidays())
    noise = np.random.default_rng(0).normal(0, 1, len(dates))
    table = pd.DataFrame({"date": dates, "units": 100 - 60 * closed + noise})
    model = forecaster(table, "regression", holidays="US", folds=2)
    forecast = model.predict().set_index("date").prediction
    assert forecast["2023-12-25"] < 60 < 90 < forecast.drop("2023-12-25").min()


def test_chronos_continues_a_season():
    pytest.importorskip("chronos", reason="needs the pretrained extra")
    values = trending_and_seasonal(0, 132)
    model = forecaster(monthly(values[:120]), "chronos", {"size": "tiny"}, horizon=12)
    np.testing.assert_allclose(model.predict().prediction, values[120:], rtol=0.15)
