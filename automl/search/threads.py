"""Runs trials on threads of this process. The learners release the GIL for their heavy work."""

import threading
from collections.abc import Callable

from automl.search.dispatch import Dispatch
from automl.search.trial import run_trial
from automl.tasks.base import Task

_IDLE_SECONDS = 0.02


def start_threads(
    task: Task,
    dispatch: Dispatch,
    count: int,
    needed: Callable[[], bool] = lambda: True,
    foreign_allowed: bool = True,
) -> None:
    """They are daemons, so that a fit stuck in native code cannot hold the sweep past its time."""

    def work() -> None:
        try:
            while not dispatch.closed.is_set():
                if not needed():
                    dispatch.closed.wait(10 * _IDLE_SECONDS)
                elif trial := dispatch.take(foreign_allowed):
                    dispatch.deliver(run_trial(task, trial, dispatch.closed))
                    # The next choice sees this result, which makes a single worker repeatable.
                    dispatch.wait_until_recorded()
                else:
                    dispatch.closed.wait(_IDLE_SECONDS)
        except Exception as error:
            dispatch.inbox.put(error)

    for _ in range(count):
        threading.Thread(target=work, name="automl-trial", daemon=True).start()
