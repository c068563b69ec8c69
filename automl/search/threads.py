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
    until: Callable[[], bool] = lambda: False,
    foreign_allowed: bool = True,
) -> list[threading.Thread]:
    """They are daemons, so that a fit stuck in native code cannot hold the sweep past its time."""

    def work() -> None:
        try:
            while not (dispatch.closed.is_set() or until()):
                if trial := dispatch.take(foreign_allowed):
                    dispatch.deliver(run_trial(task, trial, dispatch.closed))
                    # The next choice sees this result, which makes a single worker repeatable.
                    dispatch.wait_until_recorded()
                else:
                    dispatch.closed.wait(_IDLE_SECONDS)
        except Exception as error:
            dispatch.inbox.put(error)

    threads = [
        threading.Thread(target=work, name="automl-trial", daemon=True) for _ in range(count)
    ]
    for thread in threads:
        thread.start()
    return threads
