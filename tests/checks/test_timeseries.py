import numpy as np
import pandas as pd
import pytest

from automl.errors import DataError
from automl.settings import Settings
from automl.tasks.forecasting import Forecasting
from tests.series import forecaster, plan, sales

TABLE = sales()
DAYS_LEFT = (TABLE.date.max() - TABLE.date).dt.days
STORE = TABLE.store.str[1].astype(int)
NOISE = np.random.default_rng(1).standard_normal(len(TABLE))


def blanked(rows):
    return TABLE.assign(units=TABLE.units.mask(rows))


def found(task, check):
    return {tuple(f.columns): f.message for f in task.findings if f.check == check}


@pytest.mark.parametrize(
    "table",
    [
        blanked(DAYS_LEFT < 1),
        blanked(DAYS_LEFT < 6),
        blanked(DAYS_LEFT < 2 + 3 * STORE),
        blanked(DAYS_LEFT < 7)[(DAYS_LEFT >= 7) | (STORE == 0)],
        blanked(DAYS_LEFT < 7)[~DAYS_LEFT.between(1, 6)],
        blanked(DAYS_LEFT < 7).assign(promo=TABLE.promo.mask(DAYS_LEFT < 5)),
    ],
    ids=["last row", "six of seven", "reported late", "one series", "stray row", "column stops"],
)
def test_blank_targets_short_of_the_horizon_make_no_column_known(table):
    task = plan(table)
    assert (task.layout.columns("known"), task.layout.columns("past")) == ([], ["promo"])
    assert list(found(task, "partial_future")) == [("promo",)]


@pytest.mark.parametrize(
    "table",
    [
        blanked(DAYS_LEFT < 7),
        blanked(DAYS_LEFT < 20),
        blanked(DAYS_LEFT < 7)[(STORE == 0) | (DAYS_LEFT > 40)],
        blanked(DAYS_LEFT < 7 + 2 * STORE)[DAYS_LEFT >= 2 * STORE],
    ],
    ids=["one horizon", "longer", "others ended", "each its own"],
)
def test_future_rows_make_a_column_known(table):
    model = forecaster(table, "regression")
    assert model.layout.columns("known") == ["promo"]
    both = model.predict().merge(TABLE[STORE == 0])
    np.testing.assert_allclose(both.prediction, both.units, atol=5)


@pytest.mark.parametrize("end", ["2023-03-26 04:00", "2023-10-29 04:00"])
def test_future_rows_may_span_a_clock_change(end):
    times = pd.date_range(end=end, periods=200, freq="h", tz="Europe/Berlin")
    table = pd.DataFrame({"date": times, "heat": NOISE[:200], "units": NOISE[200:400]})
    for blanks, known in [(6, ["heat"]), (5, [])]:
        given = table.assign(units=table.units[:-blanks])
        assert plan(given, horizon=6).layout.columns("known") == known


@pytest.mark.parametrize(
    "copy",
    [TABLE.units, np.log(TABLE.units), TABLE.units * (7 - STORE) ** 2, -TABLE.units + NOISE / 100],
    ids=["copy", "log", "price by store", "noisy"],
)
def test_a_known_copy_of_the_target_is_left_out_unless_kept(copy):
    table = TABLE.assign(revenue=copy).sample(frac=1, random_state=0)
    options = {"known_columns": ["promo", "revenue"]}
    model = forecaster(table, "regression", **options)
    assert list(model.future()) == ["store", "date", "promo"]
    assert "left out" in found(plan(table, **options), "leakage")["revenue",]
    kept = plan(table, keep=["revenue"], **options)
    assert kept.layout.columns("known") == ["promo", "revenue"]
    assert list(found(kept, "leakage")) == [("revenue",)]
    # Its past is as honest as the target's own.
    assert plan(table).layout.columns("past") == ["promo", "revenue"]


def test_suspicious_known_columns_are_reported_and_stay():
    online = TABLE.units / 2 + 5 * NOISE
    table = TABLE.assign(near=TABLE.units + NOISE / 2, online=online, shop=TABLE.units - online)
    for known in (["near"], ["online", "shop"]):
        task = plan(table, known_columns=known)
        assert task.layout.columns("known") == known
        assert [sorted(names) for names in found(task, "leakage")] == [known]


def test_a_shared_trend_or_size_is_no_leak():
    meter = TABLE.assign(units=TABLE.groupby("store").units.cumsum(), age=-DAYS_LEFT)
    assert not found(plan(meter, known_columns=["age"]), "leakage")
    table = sales(series=200, days=40)
    size = 1.1 ** table.store.str[1:].astype(int)
    table = table.assign(units=size * table.units, budget=size * (40 + 10 * table.promo))
    assert not found(plan(table, known_columns=["budget"]), "leakage")


def test_missing_markers_are_reported_and_can_be_named():
    table = TABLE.assign(
        date=1100 - DAYS_LEFT,
        units=TABLE.units.mask(TABLE.index % 50 == 7, -999),
        heat=np.where(TABLE.index % 40 == 3, 999, NOISE),
    )
    markers = found(plan(table), "missing_marker")
    assert "--missing=-999" in markers["units",] and "--missing=999" in markers["heat",]
    task = plan(table, missing=["-999", "999"])
    assert not found(task, "missing_marker")
    np.testing.assert_array_equal(task.observations.values, TABLE.units.mask(table.units < 0))
    assert np.isnan(task.observations.past).sum() == 14


@pytest.mark.parametrize("gaps", ["missing", "zero"])
def test_test_rows_are_left_out_of_the_history(gaps):
    test = TABLE[DAYS_LEFT.between(3, 9)]
    task = plan(TABLE.sample(frac=1, random_state=0), test=test, gaps=gaps)
    assert task.observations.values.tolist() == TABLE.units[DAYS_LEFT > 9].tolist()
    assert "40 rows" in found(task, "test_overlap")[()]
    assert any("40 rows" in line for line in task.describe())
    errors = TABLE.groupby("store").units.diff(7)[test.index]
    scores = forecaster(TABLE, test=test, gaps=gaps).evaluate(test)
    assert scores["mae"] == pytest.approx(errors.abs().mean())


def test_each_series_is_cut_at_its_own_first_test_step():
    tested = (DAYS_LEFT < 5 * STORE) | (STORE == 3)
    task = plan(TABLE, test=TABLE[tested])
    assert task.observations.values.tolist() == TABLE.units[~tested].tolist()
    assert sorted(task.overlap) == TABLE.index[tested].tolist()
    with pytest.raises(DataError, match="would count as zero"):
        plan(TABLE, test=TABLE[tested], gaps="zero")


@pytest.mark.parametrize("test", [TABLE[DAYS_LEFT < 7], TABLE], ids=["what follows", "everything"])
def test_a_test_of_the_future_rows_takes_nothing_away(test):
    task = plan(blanked(DAYS_LEFT < 7), test=test)
    assert (len(task.observations.values), task.layout.columns("known")) == (560, ["promo"])
    assert not found(task, "test_overlap")


def test_a_stored_layout_is_used_as_it_is():
    table = TABLE.assign(revenue=TABLE.units * 2)
    first = plan(table, known_columns=["revenue"], keep=["revenue"])
    again = Forecasting.plan(table, Settings.of({"target": "units", "horizon": 7}), first.layout)
    assert again.layout == first.layout
    np.testing.assert_array_equal(again.panel.known, first.panel.known)
    np.testing.assert_array_equal(again.truth.values, first.truth.values)


def test_large_numbers_keep_their_small_steps():
    seconds = np.random.default_rng(0).integers(0, 60, len(TABLE))
    table = TABLE.assign(opened=1_700_000_000 + seconds, units=TABLE.units + seconds)
    known = ["promo", "opened"]
    model = forecaster(table[DAYS_LEFT >= 7], "regression", known_columns=known)
    future = table[DAYS_LEFT < 7]
    np.testing.assert_allclose(model.predict_quietly(future).prediction, future.units, atol=10)
    assert model.layout.covariates[0].offset == 0
