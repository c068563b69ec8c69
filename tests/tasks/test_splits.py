import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from automl.errors import DataError
from automl.tasks.splits import deal, hold_out, plan_splits


def planned(dataset, folds=5, holdout_rows=None):
    splits = plan_splits(dataset, folds, 0, holdout_rows)
    assert len(splits.folds) >= 2
    assert all(map(len, splits.folds))
    scored = np.concatenate(splits.folds)
    assert scored.tolist() == np.concatenate([valid for _, valid in splits.fits]).tolist()
    assert len(set(scored)) == len(scored)
    assert all(len(train) and not set(train) & set(valid) for train, valid in splits.fits)
    return splits


def apart(values, splits):
    return all(not set(values[train]) & set(values[valid]) for train, valid in splits.fits)


def test_folds_are_stratified_and_follow_the_seed(honest, prepared):
    dataset = prepared(honest)
    splits = planned(dataset)
    assert np.ptp([dataset.y[fold].sum() for fold in splits.folds]) <= 1
    assert (splits.description, splits.refits) == ("5 stratified folds", False)
    assert planned(dataset).folds[0].tolist() == splits.folds[0].tolist()
    assert plan_splits(dataset, 5, 1).folds[0].tolist() != splits.folds[0].tolist()


@pytest.mark.parametrize("rare", [1, 2, 5])
def test_a_rare_class_reaches_every_fold_that_it_can(honest, prepared, rare):
    dataset = prepared(honest.assign(y=honest.index < rare), test_fraction=0.1)
    splits = planned(dataset)
    assert dataset.y.sum() >= 1
    assert sum(dataset.y[fold].any() for fold in splits.folds) == dataset.y.sum()


@pytest.mark.parametrize("holdout_rows", [None, 150])
@pytest.mark.parametrize("count", [4, 40])
def test_groups_stay_together(honest, prepared, count, holdout_rows):
    table = honest.assign(shop=np.random.default_rng(0).integers(0, count, len(honest)))
    dataset = prepared(table, group_column="shop", test_fraction=0.25)
    shops = table["shop"].to_numpy()[dataset.rows]
    assert apart(shops, planned(dataset, holdout_rows=holdout_rows))
    assert not set(shops) & set(dataset.held_out["shop"])
    assert 100 < len(dataset.held_out) < 200
    assert "shop" not in dataset.encoder.sources


def test_copied_rows_share_a_fold_but_natural_repeats_do_not(honest, prepared):
    copied = pd.concat([honest, honest[:200]]).assign(id=range(800), shop=np.arange(800) // 2)
    for options in ({}, {"group_column": "shop"}):
        dataset = prepared(copied if options else copied.drop(columns="shop"), **options)
        assert apart(copied.index.to_numpy(), planned(dataset))
    assert prepared(honest[["colour", "member", "visits", "y"]]).roles.groups is None


def test_a_fold_column_wins(honest, prepared):
    table = honest.assign(part=np.arange(len(honest)) % 3)
    splits = planned(prepared(table, fold_column="part"), holdout_rows=100)
    assert [set(table["part"][fold]) for fold in splits.folds] == [{0}, {1}, {2}]


@pytest.mark.parametrize("holdout_rows", [None, 150])
def test_time_only_runs_forward(honest, prepared, holdout_rows):
    table = honest.assign(day=honest["day"].dt.strftime("%d/%m/%Y"))
    dataset = prepared(table, time_column="day", test_fraction=0.2)
    days, splits = honest["day"].to_numpy()[dataset.rows], planned(dataset, 4, holdout_rows)
    assert all(days[train].max() < days[valid].min() for train, valid in splits.fits)
    assert all(days[a].max() < days[b].min() for a, b in itertools.pairwise(splits.folds))
    assert days.max() < honest["day"][dataset.held_out.index].min()
    assert splits.refits


def test_impossible_plans_are_named(honest, prepared):
    for options, message in [
        ({"group_column": "k"}, "only one group"),
        ({"fold_column": "k"}, "only one fold"),
        ({"time_column": "k"}, "three different times"),
        ({"time_column": "day", "group_column": "colour"}, "span the whole period"),
    ]:
        with pytest.raises(DataError, match=message):
            plan_splits(prepared(honest.assign(k=1), **options), 5, 0)


def test_weights_follow_their_rows(honest, prepared):
    dataset = prepared(honest, weight_column="visits")
    assert dataset.weights.tolist() == [w for w in honest["visits"] if w]
    assert "visits" not in dataset.encoder.sources


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 99), st.integers(2, 6), st.sampled_from([6, 50, 5000]), st.integers(1, 4))
def test_no_part_is_empty_and_no_group_or_class_is_lost(seed, parts, count, classes):
    rng = np.random.default_rng(seed)
    groups = np.append(np.arange(count), rng.zipf(2, count) % count)
    strata = np.minimum(rng.geometric(0.8, len(groups)) - 1, classes - 1)
    part, held = deal(strata, groups, parts, seed), hold_out(strata, groups, 0.3, seed)
    assert set(part) == set(range(parts))
    assert len(set(zip(groups, part, held, strict=True))) == count
    assert set(strata[~held]) == set(strata)
