"""Model selection: builds the ensembles, cross-validates them, and picks the model to save."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from automl.errors import SettingsError, did_you_mean
from automl.leaderboard import voting
from automl.leaderboard.ranking import BASELINE, ENSEMBLE, TrialRecord, best_of_each_family, ranked
from automl.leaderboard.voting import Greedy
from automl.model.ensemble import Rule, combine
from automl.tasks import Task

GREEDY, STACKED = "greedy_ensemble", "stacked_ensemble"
AVERAGED_TRIALS = 10
MIN_SHRINKAGE = 0.1
# A member's time a row and its size count against these, below which nobody would notice a saving.
BASE_NANOSECONDS, BASE_BYTES = 3000, 10e6
_PICKED_NOTE = "scored as the best model of the other folds, since a winner's own score flatters it"

Weights = dict[str, float]


@dataclass
class CandidateModel:
    """A leaderboard row that can become a model."""

    record: TrialRecord
    rule: Rule
    members: list[TrialRecord]
    weights: Weights
    predictions: np.ndarray  # for each fold, with weights chosen on the other folds
    scored: np.ndarray  # the same after any calibration
    adjusted: bool = False


def score_weights(scores: Sequence[float], greater_is_better: bool) -> np.ndarray:
    """Weights in proportion to the scores, or to their inverses where lower is better."""
    values = np.array(scores, float)
    if not greater_is_better:
        inverses = 1 / np.maximum(values, 1e-300)
        values = inverses if (values >= 0).all() else np.nanmax(values) - values
    values = np.nan_to_num(values, nan=0).clip(0)
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))


def _cost(trial: TrialRecord) -> float:
    return trial.row_nanoseconds / BASE_NANOSECONDS + trial.model_bytes / BASE_BYTES


class EnsembleSelector:
    """Builds candidate models from the out-of-fold predictions of finished trials.

    A trial that is not savable is in no ensemble and is never picked; it can only be named.
    """

    def __init__(
        self,
        task: Task,
        trials: Sequence[TrialRecord],
        predictions: Mapping[str, np.ndarray],
        max_latency_ms: float | None = None,
    ) -> None:
        self.task, self.predictions = task, predictions
        self.nameable = {trial.model: trial for trial in sorted(trials, key=lambda t: t.number)}
        self.trials = {name: trial for name, trial in self.nameable.items() if trial.savable}
        self.max_latency_ms = max_latency_ms or np.inf

    def single(self, name: str) -> CandidateModel:
        trial, predictions = self.nameable[name], self.predictions[name].astype(float)
        return CandidateModel(trial, "mean", [trial], {name: 1.0}, predictions, predictions)

    def named(self, name: str) -> CandidateModel:
        """Any ensemble, or any trial whose predictions are at hand."""
        builders = self._builders()
        if name not in builders and name not in self.nameable:
            hint = did_you_mean(name, [*builders, *self.nameable])
            raise SettingsError(f"The run keeps no predictions of {name!r}.{hint}")
        return builders[name]() if name in builders else self.single(name)

    def _builders(self) -> dict[str, Callable[[], CandidateModel]]:
        if not self.task.blends:
            return {}
        votes = {"majority_vote": self.majority_vote, "weighted_vote": self.weighted_vote}
        builders = {GREEDY: self.greedy}
        has_classes = self.task.metric.surrogate == "log"
        if has_classes and len(self.task.truth) >= voting.MIN_ROWS and len(self.trials) > 2:
            builders[STACKED] = self.stacked
        return builders | (votes if len(self._family_leaders(None)) > 1 else {})

    def best_single(self) -> CandidateModel:
        """The best trial, with the score of picking it on some folds and testing it on another."""

        def weigh(fold: int | None) -> Weights:
            return {self._ranked(self._quick_enough(), fold)[0].model: 1.0}

        picked = self._cross_fit("", "mean", weigh)
        candidate = self.single(*picked.weights)
        if picked.record.fold_scores != candidate.record.fold_scores:
            scores = {"fold_scores": picked.record.fold_scores, "metrics": picked.record.metrics}
            note = "; ".join(filter(None, [candidate.record.note, _PICKED_NOTE]))
            candidate.record = replace(candidate.record, note=note, **scores)  # type: ignore[arg-type]
        return candidate

    def majority_vote(self) -> CandidateModel:
        def weigh(fold: int | None) -> Weights:
            voters = self._family_leaders(fold)
            return {voter.model: 1 / len(voters) for voter in voters}

        rule: Rule = "majority" if self.task.metric.surrogate == "log" else "median"
        return self._cross_fit("majority_vote", rule, weigh)

    def weighted_vote(self) -> CandidateModel:
        def weigh(fold: int | None) -> Weights:
            voters = self._family_leaders(fold)
            scores = [voter.score for voter in voters]
            weights = score_weights(scores, self.task.metric.greater_is_better)
            return {voter.model: float(w) for voter, w in zip(voters, weights, strict=True) if w}

        return self._cross_fit("weighted_vote", "mean", weigh)

    def greedy(self) -> CandidateModel:
        return self._cross_fit(GREEDY, "mean", self.greedy_weights, adjusted=True)

    def stacked(self) -> CandidateModel:
        """The greedy ensemble's members, weighed anew for a product of their probabilities."""
        loss = self.task.surrogate()

        def weigh(fold: int | None) -> Weights:
            first = self.greedy_weights(fold)
            weights = voting.stacked_weights(
                [self.predictions[name] for name in first],
                np.array(list(first.values())),
                loss.values,
                loss.weights,
                self._rows(fold),
            )
            return {name: float(w) for name, w in zip(first, weights, strict=True) if w}

        return self._cross_fit(STACKED, "geometric", weigh, adjusted=True)

    def _rows(self, fold: int | None) -> slice:
        return slice(0, 0) if fold is None else self.task.folds[fold]

    @functools.cached_property
    def greedy_weights(self) -> Callable[[int | None], Weights]:
        """The weights without one fold, or with all of them."""
        trials = self._quick_enough()
        greedy = Greedy(
            self.task.surrogate(),
            [self.predictions[trial.model] for trial in trials],
            np.nan_to_num([trial.predict_ms for trial in trials]).tolist(),
            self.max_latency_ms,
            [_cost(trial) for trial in trials],
        )

        @functools.cache
        def weigh(fold: int | None) -> Weights:
            weights = greedy.weights(self._rows(fold))
            if self._shrinks:
                best = {trial.model for trial in self._leading(trials, fold)}
                even = np.array([trial.model in best for trial in trials]) / len(best)
                weights += self.task.shrinkage * (even - weights)
            return {trial.model: float(w) for trial, w in zip(trials, weights, strict=True) if w}

        return weigh

    def all_candidates(self) -> tuple[list[CandidateModel], CandidateModel]:
        """Every ensemble, and the model to save. An ensemble that fails is listed as failed."""
        single = self.best_single()
        ensembles = []
        for name, build in self._builders().items():
            try:
                ensembles.append(build())
            except Exception as error:
                note = f"{type(error).__name__}: {error}"
                record = TrialRecord(name, ENSEMBLE, "failed", note=note)
                ensembles.append(replace(single, record=record))
        # The voting ensembles' weights are not fitted, so they are for comparison only.
        fitted = [each for each in ensembles if each.adjusted]
        best = min(fitted, key=lambda c: self.task.metric.loss(c.record.score), default=single)
        return ensembles, single if self._clearly_beats(single.record, best.record) else best

    def _clearly_beats(self, single: TrialRecord, ensemble: TrialRecord) -> bool:
        """By more than the folds' standard error: on new rows the ensemble nearly always wins."""
        # Validation too small to fit weights on cannot tell a good model from a lucky one either.
        if self._shrinks:
            return False
        gaps = np.subtract(single.fold_scores, ensemble.fold_scores)
        gaps = gaps[np.isfinite(gaps)] * (1 if self.task.metric.greater_is_better else -1)
        return len(gaps) > 1 and bool(gaps.mean() > gaps.std(ddof=1) / np.sqrt(len(gaps)) + 1e-9)

    @property
    def _shrinks(self) -> bool:
        return self.task.shrinkage >= MIN_SHRINKAGE and self.max_latency_ms == np.inf

    def _leading(self, trials: Sequence[TrialRecord], without: int | None) -> list[TrialRecord]:
        """The best few, without those that are far behind the leader."""
        best = self._ranked(trials, without)[: min(AVERAGED_TRIALS, len(trials) // 3 + 1)]
        gaps = [abs(trial.score - best[0].score) for trial in best]
        return [t for t, gap in zip(best, gaps, strict=True) if not gap > abs(best[0].score)]

    def _quick_enough(self) -> list[TrialRecord]:
        trials = list(self.trials.values())
        quick = [trial for trial in trials if not trial.predict_ms > self.max_latency_ms]
        return quick or [min(trials, key=lambda trial: trial.predict_ms)]

    def _ranked(self, trials: Sequence[TrialRecord], without: int | None) -> list[TrialRecord]:
        """The trials as they score, and rank, without one fold."""
        if without is not None:
            trials = [
                replace(trial, fold_scores=np.delete(trial.fold_scores, without).tolist(), loss=0)
                for trial in trials
            ]
        return ranked(trials, self.task.metric.greater_is_better)

    def _family_leaders(self, without: int | None) -> list[TrialRecord]:
        trials = [trial for trial in self.trials.values() if trial.family != BASELINE]
        return best_of_each_family(self._ranked(trials, without))

    def _cross_fit(
        self, name: str, rule: Rule, weigh: Callable[[int | None], Weights], adjusted: bool = False
    ) -> CandidateModel:
        by_fold = []
        for index, fold in enumerate(self.task.folds):
            weights = weigh(index)
            members = [self.predictions[member][fold] for member in weights]
            by_fold.append(combine(rule, members, list(weights.values())))
        predictions = np.concatenate(by_fold)
        weights = dict(sorted(weigh(None).items(), key=lambda item: -item[1]))
        trials = [self.trials[member] for member in weights]
        record = TrialRecord(
            name,
            ENSEMBLE,
            params={"rule": rule},
            fit_seconds=sum(trial.fit_seconds for trial in trials),
            predict_ms=sum(trial.predict_ms for trial in trials),
            members=weights,
            loss=-np.inf if adjusted else np.inf,  # ties with its only member go to the ensemble
        )
        scored = self.task.adjust(predictions) if adjusted else predictions
        record.record_scores(self.task.scores(scored), self.task.metric.name)
        return CandidateModel(record, rule, trials, weights, predictions, scored, adjusted)
