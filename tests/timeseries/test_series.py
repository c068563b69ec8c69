import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automl.errors import AutoMLError, DataError
from tests.series import forecaster, plan, sales

SEASONS = {
    "10s": (6, 360),
    "15min": (96, 672),
    "h": (24, 168),
    "6h": (4, 28),
    "D": (7, 364),
    "3D": (1,),
    "B": (5, 260),
    "W-THU": (1, 52),
    "2W-SUN": (1, 26),
    "4W-MON": (1,),
    "MS": (12,),
    "ME": (12,),
    "QS-FEB": (4,),
    "QE": (4,),
    "YS": (1,),
    "YE-JUN": (1,),
}


def counting(times):
    return pd.DataFrame({"date": times, "units": np.arange(len(times)) + 0.5})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from(list(SEASONS)), st.integers(0, 5000), st.sets(st.integers(1, 38), max_size=8)
)
def test_forecasts_continue_the_calendar_despite_gaps(frequency, start, absent):
    first = pd.Timestamp("1990-01-01") + pd.Timedelta(days=start)
    times = pd.date_range(first, periods=47, freq=frequency)
    model = forecaster(counting(times[:40]).drop(list(absent)).sample(frac=1, random_state=0))
    assert model.layout.seasons == SEASONS[frequency]
    assert model.predict().date.tolist() == times[40:].tolist()


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (list(range(1990, 2020)), [2020, 2021]),
        (list(range(1900, 2020, 5)), [2020, 2025]),
        ([y * 100 + m for y in (2021, 2022) for m in range(1, 13)], [202301, 202302]),
        (list(range(20230101, 20230132)), [20230201, 20230202]),
        (
            [f"{y}-{m:02}-15" for y in (2021, 2022) for m in range(1, 13)],
            [pd.Timestamp("2023-01-15"), pd.Timestamp("2023-02-15")],
        ),
    ],
)
def test_other_ways_to_write_time(times, following):
    assert forecaster(counting(times), horizon=2).predict().date.tolist() == following


def test_series_may_report_on_different_weekdays():
    days = {"a": "W-MON", "b": "W-FRI"}
    times = {
        store: pd.date_range("2023-01-02", periods=31, freq=day) for store, day in days.items()
    }
    table = pd.concat(counting(each[:30]).assign(store=store) for store, each in times.items())
    assert forecaster(table, horizon=1).predict().date.tolist() == [t[30] for t in times.values()]


def test_a_sensor_s_jitter_is_ignored():
    times = pd.date_range("2023-01-01", periods=100, freq="h")
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-20, 20, 100), unit="s")
    forecast = forecaster(counting(times + jitter), horizon=1).predict()
    assert forecast.date[0] == times[-1] + pd.Timedelta(hours=1)
    assert forecast.prediction[0] == 100.5 - 24


@pytest.mark.parametrize("name", ["ets", "lightgbm"])
def test_shuffled_rows_give_the_same_forecast(name):
    table = sales().assign(kind=lambda t: np.where(t.store < "s2", "town", "mall"))
    shuffled = table.sample(frac=1, random_state=1)
    pd.testing.assert_frame_equal(
        forecaster(table, name).predict(), forecaster(shuffled, name).predict(), check_exact=True
    )


@pytest.mark.parametrize("end", ["2023-03-25 12:00", "2023-10-28 12:00", "2023-10-29 12:00"])
@pytest.mark.parametrize("form", ["zone", "offsets", "utc"])
def test_the_daily_shape_stays_on_the_local_clock(end, form):
    times = pd.date_range("2022-10-01", end, freq="h", tz="Europe/Berlin")
    written = {"zone": times, "offsets": times.astype(str), "utc": times.tz_convert("UTC")}[form]
    table = pd.DataFrame({"date": written, "units": times.hour + 0.5})
    options = {"time_zone": "Europe/Berlin"} if form == "utc" else {}
    forecast = forecaster(table, horizon=48, folds=2, **options).predict()
    expected = pd.date_range(times[-1], periods=49, freq="h")[1:]
    assert forecast.date.tolist() == expected.tolist()
    assert forecast.prediction.tolist() == (expected.hour + 0.5).tolist()


def test_clock_times_without_a_zone_may_repeat_the_autumn_hour():
    times = pd.date_range("2023-10-20", "2023-10-29 23:00", freq="h", tz="Europe/Berlin")
    table = pd.DataFrame({"date": times.tz_localize(None), "units": times.hour + 0.5})
    assert forecaster(table, horizon=24).predict().prediction.tolist() == list(np.arange(24) + 0.5)


def test_absent_sales_are_zero_and_absent_readings_are_never_scored():
    table = sales().sample(frac=0.6, random_state=0)
    counts = table.assign(units=table.units.round())
    as_sales, as_readings = plan(counts), plan(table)
    assert (as_sales.layout.gaps, as_readings.layout.gaps) == ("zero", "missing")
    assert any("--gaps zero" in line for line in as_sales.describe())
    assert 0.3 < np.mean(as_sales.truth.values == 0) < 0.5
    assert np.isin(as_readings.truth.values, table.units).all()
    assert (plan(counts, gaps="missing").truth.values > 0).all()
    counts.iloc[0, counts.columns.get_loc("units")] = 0
    assert plan(counts).layout.gaps == "missing"


def test_a_gap_does_not_shift_the_season():
    table = sales(series=1, noise=0).assign(units=lambda t: t.units - 15 * t.promo + 0.5)
    forecast = forecaster(table.drop([135, 136])).predict()
    assert forecast.prediction.tolist() == table.units[-7:].tolist()


def test_repeated_times_suggest_the_id_column_or_are_combined():
    table = sales()
    with pytest.raises(DataError, match=r"--id-columns store;.*--aggregate"):
        plan(table, id_columns=[])
    forecast = forecaster(table, id_columns=[], aggregate="sum").predict()
    assert forecast.prediction.tolist() == pytest.approx(table.groupby("date").units.sum()[-7:])


def test_days_are_summed_into_whole_weeks_only():
    table = pd.DataFrame({"date": pd.date_range("2023-01-04", "2023-06-06"), "units": 1.5})
    forecast = forecaster(table, frequency="W", aggregate="sum", horizon=1).predict()
    assert forecast.prediction.tolist() == [10.5]


def test_columns_are_treated_by_what_the_user_will_know():
    table = sales().assign(size=lambda t: t.store.str[1].astype(int), visits=lambda t: t.units * 2)
    assert plan(table).layout.columns("past") == ["promo", "visits"]
    assert plan(table, known_columns=["promo"]).layout.columns("known") == ["promo"]
    table.loc[table.date > "2023-05-14", ["units", "visits"]] = np.nan
    layout = plan(table).layout
    roles = [layout.columns(role) for role in ("static", "known", "past")]
    assert roles == [["size"], ["promo"], ["visits"]]
    assert forecaster(table).predict().date.min() == pd.Timestamp("2023-05-15")


def test_unusual_series_are_listed():
    table = sales(series=8)
    table.loc[table.store == "s0", "units"] = 3.0
    table.loc[(table.store == "s1") & (table.promo == 0), "units"] = 0.0
    table.loc[table.store == "s5", "units"] = np.nan
    late = {"s2": "2023-05-19", "s3": "2023-05-10"}
    table = table[table.date >= pd.to_datetime(table.store.map(late).fillna("2000-01-01"))]
    table = table[(table.store != "s4") | (table.date < "2023-03-01")]
    listed = {finding.check: finding.message[-5:-1] for finding in plan(table).findings}
    kinds = ["constant", "intermittent", "short", "new", "ended", "empty"]
    assert listed == {f"{kind}_series": f"'s{i}'" for i, kind in enumerate(kinds)}


def test_mostly_zero_data_is_ranked_by_rmsse():
    table = sales()
    assert plan(table).metric.name == "mase"
    assert plan(table.assign(units=table.promo * 2, promo=0)).metric.name == "rmsse"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"target": "unit"}, "Did you mean 'units'"),
        (None, {"known_columns": ["units"]}, "one role"),
        (None, {"frequency": "fortnightly"}, "--frequency: give a step"),
        (None, {"holidays": "Atlantis"}, "two-letter code"),
        (None, {"time_zone": "Europe/Pari"}, "Did you mean 'Europe/Paris'"),
        (None, {"weight_column": "promo"}, "does not apply"),
        (None, {"metric": "accuracy"}, "not a metric"),
        (None, {"frequency": "s"}, "too many"),
        (None, {"test": sales()}, "no value of 'units'.*after"),
        (lambda t: t.assign(units="many"), {}, "cannot be read as numbers"),
        (lambda t: t.assign(date="soon"), {}, "cannot be read as dates"),
        (lambda t: t.assign(date=t.index / 7), {}, "whole numbers"),
        (lambda t: t.groupby("store").head(1), {}, "two different times"),
        (lambda t: t.groupby("store").head(2), {}, "too little history"),
        (
            lambda t: t.assign(date=t.date + pd.to_timedelta(t.index**3 % 86399, unit="s")),
            {},
            "not evenly spaced",
        ),
    ],
)
def test_mistakes_are_explained(change, options, message):
    with pytest.raises(AutoMLError, match=message):
        plan(change(sales()) if change else sales(), **options)
