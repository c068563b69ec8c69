"""Fits chosen configurations again, on all rows."""

import itertools
import queue
import threading
import time
from collections.abc import Mapping, Sequence

import numpy as np

from automl.families.base import Family, Predictor
from automl.model.vote import Member
from automl.search.trial import thread_pools
from automl.tasks.base import Task


def fit_on_all_rows(task: Task, family: Family, member: Member, threads: int = 1) -> Predictor:
    """Train for as many stages as validation chose."""
    thread_pools().limit(limits=threads)
    with np.errstate(all="ignore"):
        stages = itertools.islice(task.train(family, member.params, None, threads), member.stages)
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
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
    done = dict(fitted)
    for member in members:
        if member.name in done:
            member.predictors = [done[member.name]]
    return [member.name for member in members if member.name not in done]
