"""How the budget is spent. Time is simulated, so nothing here depends on this machine's speed."""

import functools
from collections import Counter

import pytest

from automl.search.loop import CONVERGED_TRIALS
from tests.search.replay import TABLES, Replay

replay = functools.cache(Replay)
every_sweep = pytest.mark.parametrize(
    ("table", "budget", "workers"),
    [(table, *size) for table in TABLES for size in [(20, 1), (60, 2)]],
)


@every_sweep
def test_a_sweep_uses_most_of_its_budget_and_ends_inside_it(table, budget, workers):
    sweep = replay(table, budget, workers)
    assert sweep.reason == "time"
    assert 0.8 * budget < sweep.time + sweep.finishing_seconds <= budget
    assert sum(record.fit_seconds for record in sweep.trials) > 0.45 * budget * workers


@every_sweep
def test_the_time_kept_for_finishing_follows_its_cost(table, budget, workers):
    sweep = replay(table, budget, workers)
    assert sweep.finishing_seconds <= sweep.clock.reserve < 1.5 * sweep.finishing_seconds + 2


@every_sweep
def test_the_baseline_comes_first_and_a_model_within_five_seconds(table, budget, workers):
    sweep = replay(table, budget, workers)
    assert sweep.candidates.records[0].model in ("baseline", "seasonal_naive")
    assert min(record.finished_at for record in sweep.trials if record.status == "ok") < 5


@every_sweep
def test_no_trial_takes_half_the_budget_and_none_is_repeated(table, budget, workers):
    trials = replay(table, budget, workers).trials
    assert max(record.fit_seconds for record in trials) < budget / 2
    assert len({(record.family, str(record.planned)) for record in trials}) == len(trials)


@pytest.mark.parametrize("table", TABLES)
def test_a_machine_far_slower_than_the_estimates_still_keeps_the_budget(table):
    sweep = replay(table, 60, slowdown=5)
    assert 0.7 * 60 < sweep.time + sweep.finishing_seconds <= 60


def test_untried_families_are_expected_to_be_as_slow_as_the_tried():
    def expected(slowdown):
        state = Replay("ordinary", 600, slowdown=slowdown, max_trials=2).scheduler.states["svm"]
        assert not state.records
        return state.seconds(state.space.complete({}))

    # Less than twenty times, since the first trial is cut short on the slow machine.
    assert 5 < expected(20) / expected(1) < 20


@pytest.mark.parametrize("order", [1, -1])
def test_time_follows_the_ensembles_weights(order):
    heavy, light = ["lightgbm", "neural_network"][::order]
    sweep = Replay("ordinary", 200, slowdown=2, costs={"weights": {heavy: [0.75], light: [0.25]}})
    spent = Counter()
    for record in sweep.trials:
        spent[record.family] += record.fit_seconds
    assert [family for family, _ in spent.most_common(2)] == [heavy, light]
    assert spent[heavy] / spent[light] == pytest.approx(3, rel=0.35)
    assert len(spent) >= 8


def test_finishing_never_takes_most_of_the_budget_from_the_search():
    sweep = Replay("long horizon", 30, costs={"weighing_seconds": 100})
    assert sweep.time >= 0.45 * 30


def test_the_budget_is_not_said_to_have_run_out_while_much_of_it_is_left():
    sweep = Replay("ordinary", 60, workers=1, slowdown=2500, families="naive_bayes")
    assert len(sweep.trials) == 1 and sweep.clock.left() > 10
    assert sweep.reason == "slow"


def test_a_search_that_gains_nothing_stops_early():
    sweep = Replay("ordinary", 3600, costs={"gain": 0}, families="linear,decision_tree")
    assert sweep.reason == "converged"
    assert CONVERGED_TRIALS <= len(sweep.trials) < 1.5 * CONVERGED_TRIALS


def test_a_finished_grid_is_called_so():
    sweep = Replay("ordinary", 60, space={"decision_tree": {"max_depth": [2, 4, 8]}})
    assert (sweep.reason, len(sweep.trials)) == ("exhausted", 3)
