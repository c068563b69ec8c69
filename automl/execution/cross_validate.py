"""Runs one trial: cross-validation with early stopping and pruning, on any executor."""

import functools
import io
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import threadpoolctl

from automl.families import Family, Predictor, Stage, TrialConfig
from automl.leaderboard.ranking import Status, TrialRecord
from automl.metrics.classification import cross_fitted_best
from automl.runtime import Clock
from automl.storage.archive import write_archive
from automl.tasks import Task

# A stage counts as better only if it lowers the loss by this share. The first loss counts too, or
# a target that can be learned perfectly would never stop improving.
MIN_PROGRESS = 1e-4
# A fit that is cut short is far from convergence if its loss would have fallen by this share more.
FAR_FROM_CONVERGENCE = 0.05
# A trial helps the ensemble if, in one of these shares, it lowers the first fit's loss this much.
ENSEMBLE_SHARES, MIN_ENSEMBLE_GAIN = (0.1, 0.25, 0.5), 2e-4
# Stages grow, and machines are busy at times.
_NEXT_STAGE_MARGIN = 1.3
# The share of a trial's time that is left for scoring and storing its models.
_PACKING_SHARE = 0.08


class TrialTimedOut(Exception):
    """Training ended before every fold had a model."""


class TrialPruned(Exception):
    """The first fit shows that the others are not worth running. The message says why."""


@dataclass(frozen=True)
class TrialSpec:
    """A trial to run: its family, its parameters, and its resources (`seconds`, `threads`)."""

    number: int
    family_name: str
    family: Family
    params: dict[str, Any]
    planned: dict[str, Any]  # `params` before they were scaled to the budget
    seconds: float = math.inf
    threads: int = 1
    prune_above: float = math.inf
    must_finish: bool = False  # it gives a model even if that takes longer than `seconds`
    # To prune it unless it helps: the ensemble on the first fit's rows, reduced by the surrogate.
    ensemble: np.ndarray | None = field(default=None, compare=False)

    @property
    def config(self) -> TrialConfig:
        return self.family.config(self.params)

    def record(self, status: Status = "ok", note: str = "") -> TrialRecord:
        name = f"{self.family_name}_{self.number}" if self.number else self.family_name
        return TrialRecord(
            name,
            self.family_name,
            status,
            self.params,
            note,
            number=self.number,
            planned=self.planned,
            savable=self.family.savable,
        )


@dataclass
class TrialResult:
    record: TrialRecord
    predictions: np.ndarray | None = None
    models: bytes = b""  # an archive of the fitted predictors


@dataclass
class _Fit:
    source: Iterator[Stage]
    rows: slice
    now: Callable[[], float]
    stages: dict[int, Stage] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    ended: bool = False

    def reach(self, index: int) -> Stage:
        """Stage `index`, or the last one if training ends before it."""
        if index == len(self.seconds) and not self.ended:
            started = self.now()
            stage = next(self.source, None)
            if stage is None:
                self.ended = True
            else:
                self.stages[index] = stage
                self.seconds.append(self.now() - started)
        return self.at(index)

    def at(self, index: int) -> Stage:
        return self.stages[min(index, len(self.seconds) - 1)]

    def predictions(self, index: int, fold: slice) -> np.ndarray:
        start = self.rows.start
        return self.at(index).predictions[fold.start - start : fold.stop - start]

    def forget_before(self, index: int, but: set[int]) -> None:
        index = min(index, len(self.seconds) - 1)
        self.stages = {i: stage for i, stage in self.stages.items() if i >= index or i in but}


def _out_of_patience(losses: list[float], patience: int) -> bool:
    if len(losses) <= patience:
        return False
    before = min(losses[:-patience])
    return not min(losses[-patience:]) < before - MIN_PROGRESS * (before + losses[0] / 3)


def _expected_fall(losses: np.ndarray) -> float:
    """The share by which a learning curve would still fall, if it went on slowing as of late."""
    if len(losses) == 1:
        return np.inf
    best, step = np.minimum.accumulate(losses), max(len(losses) // 4, 1)
    earlier, later = -np.diff(best[[max(-1 - 2 * step, -len(best)), -1 - step, -1]])
    if not later > 0:
        return 0.0
    ratio = min(later / max(earlier, later), 0.8)
    return float(later * ratio / (1 - ratio) / (best[-1] + 0.01 * best[0]))


class CrossValidation:
    """Trains a trial's folds with early stopping and pruning.

    The first fit runs ahead alone, so that a pruned trial costs one fold. The others then advance
    a stage at a time, so that at any deadline all folds have a stage in common.
    """

    def __init__(
        self,
        task: Task,
        sources: list[tuple[Iterator[Stage], slice]],
        patience: int,
        clock: Clock,
        cancelled: threading.Event,
    ) -> None:
        self.folds, self.surrogate = task.folds, task.surrogate()
        self.fits = [_Fit(source, rows, clock.now) for source, rows in sources]
        self.patience, self.clock, self.cancelled = patience, clock, cancelled
        self.first_loss = np.inf
        self.cut_short = False
        self.losses: list[list[float]] = []  # by stage, then by fold
        self.best_stage, self.stage_by_fold = 0, np.empty(0, int)

    def run(
        self, prune_above: float, must_finish: bool, ensemble: np.ndarray | None = None
    ) -> None:
        best = self._run_first_fit()
        if self.first_loss > prune_above and len(self.fits) > 1:
            raise TrialPruned("stopped after a poor first fold")
        if ensemble is not None and not self._helps(ensemble, best):
            raise TrialPruned("stopped, since its first fold did not help the ensemble")
        if not must_finish and self._time_for(0) > self.clock.left():
            raise TrialTimedOut
        totals: list[float] = []
        while not _out_of_patience(totals, self.patience):
            index = len(totals)
            if index and self._time_for(index) * _NEXT_STAGE_MARGIN > self.clock.left():
                self.cut_short = True
                return
            if not self._advance_all(index):
                return
            totals.append(sum(self.losses[-1]))

    def _run_first_fit(self) -> Stage:
        """Returns its best stage."""
        first = self.fits[0]
        deadline = self.clock.now() + self.clock.left() / len(self.fits)
        losses: list[float] = []
        while not _out_of_patience(losses, self.patience):
            stage = first.reach(len(losses))
            if first.ended:
                break
            losses.append(self._loss(stage.predictions, first.rows))
            out_of_time = self.clock.now() + first.seconds[-1] > deadline
            # A single fit has no others to spare, and running ahead would keep all its stages.
            if out_of_time or self.cancelled.is_set() or len(self.fits) == 1:
                break
        self.first_loss = min(losses)
        return first.at(losses.index(self.first_loss))

    def _helps(self, ensemble: np.ndarray, stage: Stage) -> bool:
        loss, rows = self.surrogate, self.fits[0].rows
        gap = loss.reduce(stage.predictions, rows) - ensemble
        before, *after = (loss.summed(ensemble + s * gap, rows) for s in (0, *ENSEMBLE_SHARES))
        return min(after) < before * (1 - MIN_ENSEMBLE_GAIN)

    def _time_for(self, index: int) -> float:
        """Seconds to bring every fit to stage `index`."""
        behind = [fit for fit in self.fits if len(fit.seconds) <= index and not fit.ended]
        # The first stage also pays for imports and binning, so it says little about the second.
        first = self.fits[0].seconds
        typical = first[min(index, len(first) - 1)]
        return len(behind) * (typical / 4 if index == len(first) == 1 else typical)

    def _advance_all(self, index: int) -> bool:
        losses = []
        for fit in self.fits:
            if self.cancelled.is_set():
                if not index:
                    raise TrialTimedOut
                self.cut_short = True
                return False
            fit.reach(index)
            losses += [
                self._loss(fit.predictions(index, fold), fold) for fold in self._folds_of(fit)
            ]
        if all(len(fit.seconds) <= index for fit in self.fits):
            return False
        self.losses.append(losses)
        self.best_stage, self.stage_by_fold = cross_fitted_best(np.array(self.losses).T)
        for fit in self.fits:
            fit.forget_before(index, but={self.best_stage, *self.stage_by_fold.tolist()})
        return True

    def _loss(self, predictions: np.ndarray, rows: slice) -> float:
        loss = self.surrogate.total(predictions, rows)
        return loss if np.isfinite(loss) else np.inf

    def _folds_of(self, fit: _Fit) -> list[slice]:
        return [fold for fold in self.folds if fit.rows.start <= fold.start < fit.rows.stop]

    @property
    def far_from_convergence(self) -> bool:
        return self.cut_short and _expected_fall(np.sum(self.losses, axis=1)) > FAR_FROM_CONVERGENCE

    @property
    def seconds_to_best_stage(self) -> float:
        return sum(self.fits[-1].seconds[: self.best_stage + 1])

    def predictions(self) -> np.ndarray:
        """Each fold at the stage that the others prefer, so that stopping flatters no score."""
        folds = [(fit, fold) for fit in self.fits for fold in self._folds_of(fit)]
        chosen = zip(folds, self.stage_by_fold.tolist(), strict=True)
        return np.concatenate([fit.predictions(index, fold) for (fit, fold), index in chosen])

    def predictors(self, only_last: bool = False) -> list[Predictor]:
        return [fit.at(self.best_stage).freeze() for fit in self.fits[-only_last:]]


@functools.cache
def thread_pools() -> threadpoolctl.ThreadpoolController:
    """The thread pools of the learners' libraries, which have to be loaded to be found."""
    import lightgbm  # noqa: F401

    return threadpoolctl.ThreadpoolController()


def run_trial(
    task: Task,
    trial: TrialSpec,
    cancelled: threading.Event,
    now: Callable[[], float] = time.monotonic,
) -> TrialResult:
    """Never raises: a learner's error is the trial's result."""
    # OpenMP's setting belongs to the calling thread, so each trial sets its own.
    # BLAS's is the whole process's, and a sweep that has ended has restored it.
    if not cancelled.is_set():
        thread_pools().limit(limits=trial.threads)
    clock = Clock(now(), trial.seconds * (1 - _PACKING_SHARE), now=now)
    result = TrialResult(record := trial.record())
    try:
        with np.errstate(all="ignore"):
            _train(task, trial, result, clock, cancelled)
    except TrialPruned as reason:
        record.status, record.note = "pruned", str(reason)
    except TrialTimedOut:
        record.status, record.note = "timed out", "not enough time for all folds"
    except Exception as error:
        record.status = "failed"
        record.note = f"{type(error).__name__}: {' '.join(str(error).split())}"[:400]
    record.fit_seconds = clock.elapsed()
    record.worker = f"{socket.gethostname()}:{os.getpid()}"
    return result if record.status == "ok" else TrialResult(record)


def _train(
    task: Task, trial: TrialSpec, result: TrialResult, clock: Clock, cancelled: threading.Event
) -> None:
    view, order = task.validated_as(trial.config.finer_folds)

    def stages(index: int) -> Any:
        # A generator, so that a fold's rows are not copied until that fold starts.
        yield from view.train(trial.family, trial.params, index, trial.threads)

    record = result.record
    sources = [(stages(index), rows) for index, rows in enumerate(view.fits(trial.family))]
    cv = CrossValidation(view, sources, trial.family.patience, clock, cancelled)
    try:
        cv.run(trial.prune_above, trial.must_finish, trial.ensemble)
    finally:
        record.first_loss = cv.first_loss
    predictions = cv.predictions()[order]
    if not np.isfinite(predictions).all():
        raise ArithmeticError("the model diverged: some predictions are not finite")
    record.stages, record.cut_short = cv.best_stage + 1, cv.cut_short
    # A learner that cannot be stopped early has no half-trained state.
    if trial.family.stoppable and cv.far_from_convergence:
        record.unconverged, record.note = True, "cut short by the time budget, far from convergence"
    record.refit_seconds = cv.seconds_to_best_stage * _refit_cost(task.shape, trial)
    record.loss = task.surrogate().total(predictions)
    record.record_scores(task.scores(predictions), task.metric.name)
    predictors = cv.predictors(only_last=task.refits)
    record.predict_ms = _latency_ms(task, predictors[0]) * len(predictors)
    record.row_nanoseconds = sum(predictor.nanoseconds for predictor in predictors)
    result.predictions = predictions.astype(np.float32 if predictions.shape[1] > 1 else float)
    archive = io.BytesIO()
    write_archive(archive, {"predictors": predictors})
    result.models = archive.getvalue()
    record.model_bytes = len(result.models)


def _refit_cost(shape: Any, trial: TrialSpec) -> float:
    """A refit forecasts no backtests, which are much of a trial's time at a long horizon."""
    family, share = trial.family, 1.0
    if shape.series:
        share = family.seconds(replace(shape, cutoffs=0), trial.config)
        share /= family.seconds(shape, trial.config)
    return family.refit_cost * share


def _latency_ms(task: Task, predictor: Predictor) -> float:
    """Milliseconds to predict one row, once warm."""
    if (row := task.one_input()) is None:
        return math.nan
    timings: list[float] = []
    # Warming up is nothing beside a slow prediction, such as a long recursive forecast.
    while len(timings) < 3 and min(timings, default=0) < 0.2:
        started = time.perf_counter()
        predictor.predict(row)
        timings.append(time.perf_counter() - started)
    return 1000 * min(timings)
