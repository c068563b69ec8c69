"""Shuffled folds give way to grouped or forward ones where, and only where, they flatter."""

import numpy as np
import pandas as pd
import pytest

import automl
from automl.tasks.splits import plan_splits

QUICK = {"max_trials": 2, "workers": 1, "quiet": True, "families": "extra_trees"}


def visits(people=120, each=10, spread=0.05, seed=0):
    """Only knowing the person tells the outcome, so no model beats chance on new people."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(np.arange(people), each))
    measures = rng.normal(size=(people, 3))[person] + rng.normal(0, spread, (len(person), 3))
    risk = rng.choice([0.1, 0.9], people)[person]
    table = pd.DataFrame(measures, columns=["u", "v", "w"])
    return table.assign(patient_id=person + 1, y=rng.random(len(person)) < risk)


def orders(drift=0.0, rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    day, x = rng.integers(0, 400, rows), rng.normal(size=rows)
    level = drift * (np.arange(400) / 40 + np.sin(np.arange(400) / 15) * 3)
    placed = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"placed": placed, "x": x, "y": level[day] + 2 * x + rng.normal(size=rows)})


def chosen(dataset):
    return [each.columns[0] for each in dataset.findings if each.check == "split"]


@pytest.mark.parametrize(
    ("table", "options", "column"),
    [
        (visits(), {}, "patient_id"),
        (visits(spread=9), {}, "patient_id"),
        (visits(people=700, each=2), {}, "patient_id"),
        (visits(people=8000, each=4), {}, "patient_id"),
        (visits(), {"drop": "patient_id"}, "patient_id"),
        (visits().rename(columns={"patient_id": "who"}), {}, "who"),
    ],
)
def test_rows_of_one_entity_share_a_fold(prepared, table, options, column):
    dataset = prepared(table, **options)
    assert chosen(dataset) == [column]
    assert (column in dataset.encoder.schema.names) == ("drop" not in options)
    people = table[column].to_numpy()
    for train, valid in plan_splits(dataset, 5, 0).fits:
        assert not set(people[train]) & set(people[valid])


@pytest.mark.parametrize("as_seconds", [False, True])
def test_drifting_rows_are_validated_forward_and_none_is_lost(prepared, as_seconds):
    table = orders(drift=1).rename(columns={"placed": "placed_at"})
    days = table["placed_at"].to_numpy()
    if as_seconds:
        table["placed_at"] = days.astype("datetime64[s]").astype(float)
    table.loc[:9, "placed_at"] = None
    dataset = prepared(table)
    assert chosen(dataset) == ["placed_at"]
    assert len(dataset.y) == len(table)
    for train, valid in plan_splits(dataset, 5, 0).fits:
        assert days[train[train > 9]].max() < days[valid].min()


@pytest.mark.parametrize("seed", range(4))
def test_columns_that_do_not_flatter_change_nothing(prepared, seed):
    rng, table = np.random.default_rng(seed), orders(seed=seed)
    age, town = rng.uniform(18, 80, len(table)), rng.integers(0, 25, len(table))
    table = table.assign(
        born=pd.Timestamp("2024-01-01") - pd.to_timedelta((age * 365).round(), "D"),
        customer_id=rng.integers(0, 200, len(table)),
        town=np.array(list("abcdefghijklmnopqrstuvwxy"))[town],
        y=table["y"] + age / 8 + 2 * rng.normal(size=25)[town],
    )
    assert not chosen(prepared(table))
    assert not chosen(prepared(table.rename(columns={"born": "d"})))


def test_shops_that_report_daily_are_validated_on_new_days(prepared):
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(2400), 80)
    sales = 20 * rng.normal(size=30)[shop] + day / 4 + rng.normal(size=2400)
    days = pd.date_range("2024-01-01", periods=80)[day]
    assert chosen(prepared(pd.DataFrame({"shop_id": shop, "day": days, "y": sales}))) == ["day"]


def test_the_users_choice_stands(prepared):
    assert not chosen(prepared(visits(), split="random"))
    assert not chosen(prepared(visits().assign(part=lambda t: t.index % 3), fold_column="part"))


def test_the_test_fraction_follows_the_stricter_split(prepared):
    table = visits()
    dataset = prepared(table, test_fraction=0.2)
    assert not set(dataset.held_out["patient_id"]) & set(table["patient_id"][dataset.rows])


def test_the_reported_score_is_that_on_new_people(tmp_path, capsys):
    run = automl.sweep(visits(), target="y", out=tmp_path / "auto", **QUICK)
    shuffled = automl.sweep(visits(), target="y", split="random", out=tmp_path / "random", **QUICK)
    assert run.leaderboard.query("selected")["score"].item() < 0.62
    assert shuffled.leaderboard.query("selected")["score"].item() > 0.8
    assert "on shuffled folds and" in capsys.readouterr().err


def test_test_rows_are_left_out_of_training(prepared, honest, saved):
    recent = saved(honest.tail(150).sample(frac=1).to_csv(index=False, sep=";", decimal=","))
    dataset = prepared(honest, test=recent)
    assert dataset.rows.tolist() == list(range(450))
    (finding,) = (each for each in dataset.findings if each.check == "test_overlap")
    assert finding.message.startswith("150 ")
    one = pd.concat([honest.iloc[[7]], honest.iloc[300:]])
    assert set(range(300)) - set(prepared(honest.iloc[:300], test=one).rows) == {7}


def test_rows_that_repeat_by_nature_stay(prepared):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 3, (1500, 3)), columns=["a", "b", "c"])
    table["y"] = rng.random(1500) < table["a"] / 3
    train, test = table.iloc[:1000], table.iloc[1000:]
    assert len(prepared(train, test=test).y) == 1000
    # Their own row numbers do not make them the same rows; their place or their key does.
    assert len(prepared(train.assign(id=range(1000)), test=test.assign(id=range(500))).y) == 1000
    assert prepared(table, test=test).rows.tolist() == list(range(1000))
    keyed = table.assign(id=range(1500))
    assert prepared(keyed, test=keyed.iloc[::-3]).rows.tolist() == [
        row for row in range(1500) if row % 3 != 2
    ]


def test_a_test_table_that_is_the_training_table_is_refused(prepared, honest):
    with pytest.raises(automl.AutoMLError, match="holds the training rows"):
        prepared(honest, test=honest)


@pytest.mark.parametrize("name", ["customer_segment", "device_type", "category_id", "region_id"])
def test_a_category_is_no_entity_whatever_its_name_holds(prepared, name):
    rng, table = np.random.default_rng(0), orders().drop(columns="placed")
    level = rng.integers(0, 24, len(table))
    table = table.assign(**{name: level, "y": table["y"] + 3 * rng.normal(size=24)[level]})
    assert not chosen(prepared(table, types={name: "category"}))


def error_on_next_half_year(folder, level, family):
    rng = np.random.default_rng(0)
    day = rng.integers(0, len(level), 3000)
    days = pd.date_range("2022-01-01", periods=len(level))[day]
    table = pd.DataFrame({"date": days, "y": level[day] + rng.normal(size=3000)})
    later = day >= len(level) - 180
    options = {"families": [family], "max_trials": 1, "workers": 1, "out": folder / "run"}
    run = automl.sweep(table[~later], target="y", time_column="date", **options)
    return np.sqrt(np.mean((run.model.predict(table[later]) - table["y"][later]) ** 2))


@pytest.mark.parametrize("family", ["linear", "neural_network", "kernel_ridge"])
def test_a_single_years_rise_is_not_taken_for_a_season(tmp_path, family):
    # The level stops rising. A straight line through the rise is then off by 18 / sqrt(3) = 10.4.
    error = error_on_next_half_year(tmp_path, np.minimum(np.arange(545), 365) / 10, family)
    assert error < (12 if family == "linear" else 3)


@pytest.mark.parametrize(("family", "days"), [("linear", 1280), ("lightgbm", 780)])
def test_real_seasons_are_still_learned(tmp_path, family, days):
    season = 10 * np.sin(np.arange(days) * 2 * np.pi / 365.25)
    assert error_on_next_half_year(tmp_path, season, family) < 2.5
