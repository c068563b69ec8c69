import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from automl.leaderboard.ranking import TrialRecord, by_family, leaderboard_table
from automl.leaderboard.selection import EnsembleSelector, score_weights
from automl.model.ensemble import combine
from tests.tables import mixed_table, quick_sweep, task_of


def ensembler_of(task, predictions, latencies=None, max_latency_ms=None):
    records = []
    for number, (name, predicted) in enumerate(predictions.items()):
        record = TrialRecord(name, name, number=number, predict_ms=(latencies or {}).get(name, 0))
        record.record_scores(task.scores(predicted), task.metric.name)
        records.append(record)
    return EnsembleSelector(task, records, predictions, max_latency_ms)


def test_weights_follow_scores_or_inverse_losses():
    weights = score_weights([0.80, 0.75, 0.62, 0.65, 0.76], greater_is_better=True)
    assert weights.round(3).tolist() == [0.223, 0.209, 0.173, 0.182, 0.212]
    assert score_weights([1, 3], greater_is_better=False).tolist() == pytest.approx([0.75, 0.25])


def test_a_majority_outvotes_one_confident_member():
    members = [np.array([[0.45, 0.55]]), np.array([[0.45, 0.55]]), np.array([[1.0, 0.0]])]
    shares = combine("majority", members, [1 / 3] * 3)[0]
    assert 0.5 < shares[1] < 2 / 3
    assert shares.sum() == pytest.approx(1)
    assert combine("median", [np.array([[v]]) for v in (1.0, 2.0, 90.0)], [1 / 3] * 3) == 2


@pytest.fixture(scope="module")
def opposite_errors():
    task = task_of(mixed_table("regression"))
    truth = task.truth.values[:, None]
    error, noise = np.random.default_rng(0).normal(size=(2, *truth.shape))
    return task, {"over": truth + error, "under": truth - 3 * error, "noisy": truth + 5 * noise}


def test_greedy_finds_the_weights_that_cancel_errors(opposite_errors):
    _, selected = ensembler_of(*opposite_errors).all_candidates()
    assert selected.weights == pytest.approx({"over": 0.75, "under": 0.25})
    assert selected.record.score == pytest.approx(0, abs=1e-9)


def test_a_latency_limit_keeps_slow_members_out(opposite_errors):
    latencies = {"over": 2, "under": 2, "noisy": 0.5}
    _, selected = ensembler_of(*opposite_errors, latencies, max_latency_ms=3).all_candidates()
    assert "under" not in selected.weights
    assert selected.record.predict_ms <= 3


@pytest.mark.parametrize("cost", [{"row_nanoseconds": 1e6}, {"model_bytes": 10**10}])
def test_a_costly_member_stays_only_if_its_gain_is_more_than_noise(cost):
    task = task_of(mixed_table("regression"))
    truth = task.truth.values[:, None]
    shared, own = np.random.default_rng(0).normal(size=(2, *truth.shape))
    own -= shared * (own * shared).sum() / (shared * shared).sum()

    def weights(error, **cost):
        selector = ensembler_of(task, {"cheap": truth + shared, "other": truth + error})
        vars(selector.trials["other"]).update(cost)
        return selector.greedy_weights(None)

    barely_different = 0.995 * shared + 0.12 * own
    assert "other" in weights(barely_different)
    assert weights(barely_different, **cost) == {"cheap": 1}
    assert "other" in weights(own, **cost)


def test_choosing_among_random_guesses_scores_as_chance():
    task = task_of(mixed_table(rows=400))
    guesses = np.random.default_rng(0).uniform(0.4, 0.6, (200, 400))
    selector = ensembler_of(
        task, {f"guess{n}": np.column_stack([1 - p, p]) for n, p in enumerate(guesses)}
    )
    assert max(trial.score for trial in selector.trials.values()) > 0.56
    assert selector.greedy().record.score < 0.55
    assert selector.best_single().record.score < 0.55


def test_the_best_single_model_is_saved_when_ensembling_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(EnsembleSelector, "greedy", lambda self: 1 / 0)
    run = quick_sweep(mixed_table(), tmp_path / "run")
    rows = run.leaderboard.set_index("model")
    assert "ZeroDivisionError" in rows.loc["greedy_ensemble", "note"]
    assert rows[rows["selected"]]["family"].item() not in ("ensemble", "baseline")
    assert len(run.model.predict(mixed_table())) == 300


def test_families_that_the_folds_cannot_tell_from_the_leader_are_marked():
    folds = {
        "leader": [0.90, 0.80, 0.85, 0.88, 0.83],
        "close": [0.88, 0.82, 0.84, 0.89, 0.81],
        "behind": [0.85, 0.76, 0.80, 0.82, 0.78],
    }
    records = [TrialRecord(name, name, fold_scores=scores) for name, scores in folds.items()]
    records.append(TrialRecord("slow", "slow", "skipped", note="no time"))
    table = by_family(leaderboard_table(records, True, "leader"))
    assert table["tied_with_leader"].tolist() == [True, True, False, False]
    assert pd.isna(table["rank"].iloc[-1])
    assert table["note"].iloc[-1] == "no time"


def test_independent_evidence_is_multiplied_as_bayes_would():
    task = task_of(mixed_table("multiclass", rows=3000))
    random, truth = np.random.default_rng(0), np.eye(3)[task.truth.values]
    # With unit noise, the softmax of a signal times its strength is that signal's exact posterior.
    logits = [
        strength * (strength * truth + random.normal(size=truth.shape)) for strength in (1, 2)
    ]
    predictions = {f"view{n}": softmax(each, axis=1) for n, each in enumerate(logits)}
    _, selected = ensembler_of(task, predictions | {"flat": 0 * truth + 1 / 3}).all_candidates()
    assert selected.record.model == "stacked_ensemble"
    best_possible = log_loss(task.truth.values, softmax(sum(logits), axis=1))
    assert selected.record.score == pytest.approx(best_possible, rel=0.03)
