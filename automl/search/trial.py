"""One trial, from its order to its outcome. The same function runs in the driver and on workers."""

import functools
import io
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import threadpoolctl

from automl.families.base import Family, Predictor
from automl.leaderboard.entry import Entry, Status
from automl.parts import write_archive
from automl.search.clock import Clock
from automl.search.training import Hopeless, Stopped, Training
from automl.tasks.base import Task

# The share of a trial's time that is left for scoring and storing its models.
_PACKING_SHARE = 0.08


@dataclass(frozen=True)
class Trial:
    number: int
    family_name: str
    family: Family
    params: dict[str, Any]
    planned: dict[str, Any]
    seconds: float = math.inf
    threads: int = 1
    hopeless_above: float = math.inf
    must_finish: bool = False  # it gives a model even if that takes longer than `seconds`

    def entry(self, status: Status = "ok", note: str = "") -> Entry:
        name = f"{self.family_name}_{self.number}" if self.number else self.family_name
        return Entry(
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
class Outcome:
    entry: Entry
    predictions: np.ndarray | None = None
    models: bytes = b""  # an archive of the fitted predictors


@functools.cache
def thread_pools() -> threadpoolctl.ThreadpoolController:
    """The thread pools of the learners' libraries, which have to be loaded to be found."""
    import lightgbm  # noqa: F401

    return threadpoolctl.ThreadpoolController()


def run_trial(
    task: Task, trial: Trial, cancelled: threading.Event, now: Callable[[], float] = time.monotonic
) -> Outcome:
    """Never raises: a learner's error is the trial's result."""
    # OpenMP's setting belongs to the calling thread, so each trial sets its own.
    # BLAS's is the whole process's, and a sweep that has ended has restored it.
    if not cancelled.is_set():
        thread_pools().limit(limits=trial.threads)
    clock = Clock(now(), trial.seconds * (1 - _PACKING_SHARE), now=now)
    outcome = Outcome(entry := trial.entry())
    try:
        with np.errstate(all="ignore"):
            _train(task, trial, outcome, clock, cancelled)
    except Hopeless:
        entry.status, entry.note = "pruned", "stopped after a poor first fold"
    except Stopped:
        entry.status, entry.note = "timed out", "not enough time for all folds"
    except Exception as error:
        entry.status = "failed"
        entry.note = f"{type(error).__name__}: {' '.join(str(error).split())}"[:400]
    entry.fit_seconds = clock.elapsed()
    entry.worker = f"{socket.gethostname()}:{os.getpid()}"
    return outcome if entry.status == "ok" else Outcome(entry)


def _train(
    task: Task, trial: Trial, outcome: Outcome, clock: Clock, cancelled: threading.Event
) -> None:
    view, order = task.validated_as(trial.params)

    def stages(index: int) -> Any:
        # A generator, so that a fold's rows are not copied until that fold starts.
        yield from view.train(trial.family, trial.params, index, trial.threads)

    entry = outcome.entry
    sources = [(stages(index), points) for index, points in enumerate(view.fits(trial.family))]
    training = Training(view, sources, trial.family.patience, clock, cancelled)
    try:
        training.run(trial.hopeless_above, trial.must_finish)
    finally:
        entry.first_loss = training.first_loss
    predictions = training.predictions()[order]
    if not np.isfinite(predictions).all():
        raise ArithmeticError("the model diverged: some predictions are not finite")
    entry.stages, entry.cut_short = training.best_stage + 1, training.cut_short
    # A learner that cannot be stopped early has no half-trained state.
    if trial.family.stoppable and training.far_from_convergence:
        entry.unconverged, entry.note = True, "cut short by the time budget, far from convergence"
    entry.refit_seconds = training.seconds_to_best_stage * _refit_cost(task.shape, trial)
    entry.loss = task.surrogate().total(predictions)
    entry.record_scores(task.scores(predictions), task.metric.name)
    predictors = training.predictors()
    entry.predict_ms = _latency_ms(task, predictors[0]) * (1 if task.refits else len(predictors))
    outcome.predictions = predictions.astype(np.float32 if predictions.shape[1] > 1 else float)
    archive = io.BytesIO()
    write_archive(archive, {"predictors": predictors[-1:] if task.refits else predictors})
    outcome.models = archive.getvalue()


def _refit_cost(shape: Any, trial: Trial) -> float:
    """A refit forecasts no backtests, which are much of a trial's time at a long horizon."""
    family, share = trial.family, 1.0
    if shape.series:
        share = family.seconds(replace(shape, origins=0), trial.params)
        share /= family.seconds(shape, trial.params)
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
