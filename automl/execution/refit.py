"""Fits chosen configurations again: on the folds, or on all rows."""

import io
import itertools
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import joblib
import numpy as np

from automl.errors import SearchError
from automl.execution.cross_validate import TrialSpec, run_trial, thread_pools
from automl.families import Family, Predictor, find_family
from automl.families.tabular.estimator import Estimator
from automl.leaderboard.ranking import TrialRecord
from automl.model.ensemble import Member
from automl.runtime import ignoring_warnings, limited_threads
from automl.storage.archive import components_in, read_archive
from automl.tasks import Task

T = TypeVar("T")


def fit_on_all_rows(task: Task, family: Family, member: Member) -> Predictor:
    """Train for as many stages as validation chose."""
    # OpenMP's limit belongs to this thread. The caller has limited BLAS, and will restore it.
    thread_pools().select(user_api="openmp").limit(limits=1)
    with np.errstate(all="ignore"):
        stages = itertools.islice(task.train(family, member.params, None, 1), member.stages)
        for stage in stages:
            last = stage
        return last.freeze()


def refit_members(
    task: Task,
    members: Sequence[Member],
    families: Mapping[str, Family],
    cores: int,
    seconds: float,
) -> list[str]:
    """Replace the members' models, in order. Returns those that failed or that time left out."""
    deadline = time.monotonic() + seconds
    waiting: queue.SimpleQueue[Member] = queue.SimpleQueue()
    for member in members:
        waiting.put(member)
    fitted: dict[str, Predictor] = {}
    count = min(cores, len(members))

    def work() -> None:
        while time.monotonic() < deadline:
            try:
                member = waiting.get_nowait()
            except queue.Empty:
                return
            try:
                fitted[member.name] = fit_on_all_rows(task, families[member.family], member)
            except Exception:
                continue  # it keeps its validated model, and the caller says so

    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    with limited_threads(thread_pools(), 1):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
    done = dict(fitted)
    for member in members:
        if member.name in done:
            member.predictors = [done[member.name]]
    return [member.name for member in members if member.name not in done]


def family_of_member(task: Task, member: Member) -> Family:
    for part in components_in(member.predictors):
        if isinstance(part, Estimator):
            return part.family()
    try:
        family = find_family(task.family_package, member.family)
    except (ImportError, AttributeError):
        message = f"{member.name} cannot be fitted again: its family is not known here."
        raise SearchError(message) from None
    family.require_installed(member.family)
    return family


def for_each_member(
    work: Callable[[Member, threading.Event], T], members: Sequence[Member], workers: int | None
) -> list[T]:
    """Without a deadline. The event tells the others that one failed, or of an interrupt."""
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(workers or joblib.cpu_count())
    with limited_threads(thread_pools(), 1), ignoring_warnings():
        try:
            return list(pool.map(lambda member: work(member, cancelled), members))
        finally:
            cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)


def on_all_rows(task: Task, members: Sequence[Member], workers: int | None) -> list[Member]:
    """The members with one model each; unlike `refit_members`, all of them or an error."""

    def fit(member: Member, _: threading.Event) -> Member:
        family = family_of_member(task, member)
        try:
            return replace(member, predictors=[fit_on_all_rows(task, family, member)])
        except Exception as error:
            raise SearchError(f"{member.name} could not be fitted on all rows: {error}") from error

    return for_each_member(fit, members, workers)


def on_folds(
    task: Task, family: Family, member: Member, cancelled: threading.Event
) -> tuple[Member, TrialRecord, np.ndarray]:
    """The member's trial once more: its new models, its scores and its validation predictions."""
    params = dict(task.normalise(member.params))
    result = run_trial(task, TrialSpec(0, member.family, family, params, params), cancelled)
    if result.predictions is None:
        raise SearchError(f"{member.name} could not be fitted: {result.record.note}")
    predictors = read_archive(io.BytesIO(result.models), "predictors", trust=True)["predictors"]
    member = replace(member, params=params, stages=result.record.stages, predictors=predictors)
    return member, replace(result.record, model=member.name), result.predictions.astype(float)
