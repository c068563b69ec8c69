"""A floor on accuracy: held-out rows of the real samples, against other libraries' models."""

import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_absolute_error, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.tsa.holtwinters import ExponentialSmoothing

import automl
from automl.files import bundled

pytestmark = pytest.mark.slow


def sample(name):
    return pd.read_csv(bundled("datasets") / f"{name}.csv")


def swept(train, target, out, **options):
    return automl.sweep(
        train, target, out=out, max_trials=12, workers=1, quiet=True, **options
    ).model


def references(features, y, train, linear, boosted):
    """A linear model and LightGBM with their defaults, fitted, and the rows for them to predict."""
    x = pd.get_dummies(features, dtype=float)
    models = [make_pipeline(SimpleImputer(), StandardScaler(), linear), boosted]
    return [model.fit(x.loc[train], y[train]) for model in models], x.drop(index=train)


@pytest.mark.parametrize(
    ("name", "target"), [("penguins", "species"), ("breast-cancer", "diagnosis")]
)
def test_classes_are_predicted_as_well_as_by_the_better_reference(tmp_path, name, target):
    table = sample(name)
    train, _ = train_test_split(table, test_size=0.4, random_state=0, stratify=table[target])
    test = table.drop(index=train.index)
    learners = LogisticRegression(), LGBMClassifier(verbose=-1, n_jobs=1)
    models, x = references(table.drop(columns=target), table[target], train.index, *learners)
    best = min(log_loss(test[target], model.predict_proba(x)) for model in models)
    ours = log_loss(test[target], swept(train, target, tmp_path).predict_proba(test))
    assert ours < best + 0.02


def test_a_later_year_is_predicted_as_well_as_by_the_better_reference(tmp_path):
    table = sample("seattle-weather")
    dates = pd.to_datetime(table["date"])
    train, test = table[dates.dt.year < 2015], table[dates.dt.year == 2015]
    features = table.drop(columns="temp_max").assign(date=dates.dt.day_of_year)
    learners = Ridge(), LGBMRegressor(verbose=-1, n_jobs=1)
    models, x = references(features, table["temp_max"], train.index, *learners)
    best = min(root_mean_squared_error(test["temp_max"], model.predict(x)) for model in models)
    ours = swept(train, "temp_max", tmp_path, time_column="date").predict(test)
    assert root_mean_squared_error(test["temp_max"], ours) < 1.02 * best


def test_a_seasonal_series_is_forecast_better_than_by_its_last_season(tmp_path):
    table = sample("co2")
    train, actual = table[:-52], table["co2"][-52:]
    model = swept(train, "co2", tmp_path, time_column="date", horizon=52)
    ours = mean_absolute_error(actual, model.predict()["prediction"])
    recent = train["co2"].to_numpy()[-520:]
    holt_winters = ExponentialSmoothing(recent, "add", seasonal="add", seasonal_periods=52).fit()
    assert ours < 0.5 * mean_absolute_error(actual, recent[-52:])
    assert ours < 1.25 * mean_absolute_error(actual, holt_winters.forecast(52))


def test_short_yearly_series_are_forecast_about_as_well_as_by_their_last_value(tmp_path):
    table = sample("grunfeld")[["firm", "year", "invest"]]
    train, test = table.query("year < 1952"), table.query("year >= 1952")
    model = swept(train, "invest", tmp_path, time_column="year", id_columns="firm", horizon=3)
    both = test.merge(model.predict(), on=["firm", "year"])
    last = both["firm"].map(train.groupby("firm")["invest"].last())
    assert len(both) == 33
    errors = [mean_absolute_error(both["invest"], each) for each in (both["prediction"], last)]
    assert errors[0] < 1.1 * errors[1]
