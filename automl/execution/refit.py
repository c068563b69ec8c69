"""Refits an ensemble's members, on the folds or on all rows."""

import io
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace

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

# Its event is set once nobody waits for the result: after a failure, an interrupt or a deadline.
type Work[T] = Callable[[Member, threading.Event], T]


@contextmanager
def _pool[T](
    work: Work[T], members: Sequence[Member], workers: int, daemon: bool
) -> Iterator[list[Future[T]]]:
    """Not `ThreadPoolExecutor`, whose threads would keep the process alive past its deadline."""
    cancelled, futures = threading.Event(), [Future[T]() for _ in members]
    waiting = iter(list(zip(members, futures, strict=True)))

    def serve() -> None:
        for member, future in itertools.takewhile(lambda _: not cancelled.is_set(), waiting):
            try:
                future.set_result(work(member, cancelled))
            except BaseException as error:
                future.set_exception(error)

    with limited_threads(thread_pools(), 1), ignoring_warnings():
        try:
            for _ in range(min(workers, len(members))):
                threading.Thread(target=serve, daemon=daemon).start()
            yield futures
        finally:
            cancelled.set()


def for_each_member[T](work: Work[T], members: Sequence[Member], workers: int | None) -> list[T]:
    """All the results, without a deadline, or the first member's error."""
    with _pool(work, members, workers or joblib.cpu_count(), daemon=False) as futures:
        return [future.result() for future in futures]


def fit_on_all_rows(task: Task, family: Family, member: Member) -> Predictor:
    """Train for as many stages as early stopping chose."""
    # OpenMP's limit belongs to this thread. The caller has limited BLAS, and will restore it.
    thread_pools().select(user_api="openmp").limit(limits=1)
    with np.errstate(all="ignore"):
        stages = task.train(family, member.params, None, 1)
        return deque(itertools.islice(stages, member.stages), maxlen=1)[0].freeze()


def refit_members(
    task: Task,
    members: Sequence[Member],
    families: Mapping[str, Family],
    cores: int,
    seconds: float,
) -> list[str]:
    """Replace the members' models, in order. Returns those that failed or that time left out."""

    def fit(member: Member, _: threading.Event) -> Predictor:
        return fit_on_all_rows(task, families[member.family], member)

    with _pool(fit, members, cores if seconds > 0 else 0, daemon=True) as futures:
        done = wait(futures, min(seconds, threading.TIMEOUT_MAX)).done
    left_out = []
    for member, future in zip(members, futures, strict=True):
        if future in done and not future.exception():
            member.predictors = [future.result()]
        else:
            left_out.append(member.name)  # it keeps its validated model, and the caller says so
    return left_out


def family_of_member(task: Task, member: Member) -> Family:
    for part in components_in(member.predictors):
        if isinstance(part, Estimator):
            return part.family()
    try:
        family = find_family(task.family_package, member.family)
    except ImportError, AttributeError:
        message = f"{member.name} cannot be fitted again: its family is not known here."
        raise SearchError(message) from None
    family.require_installed(member.family)
    return family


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
    params = task.params_for(family, member.params)
    result = run_trial(task, TrialSpec(0, member.family, family, params, params), cancelled)
    if result.predictions is None:
        raise SearchError(f"{member.name} could not be fitted: {result.record.note}")
    predictors = read_archive(io.BytesIO(result.models), "predictors", trust=True)["predictors"]
    member = replace(member, params=params, stages=result.record.stages, predictors=predictors)
    return member, replace(result.record, model=member.name), result.predictions.astype(float)
