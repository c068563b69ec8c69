"""What runs on a Ray worker."""

import threading
import time
import warnings
from typing import Any

import ray
from ray import tune

from automl.search.trial import Trial, run_trial, thread_pools

_IDLE_SECONDS = 0.1


class Order:
    """A trial, or None for a turn without one. Tune copies, flattens and prints whatever it can
    see into, so it gets this closed box.
    """

    def __init__(self, task: "ray.ObjectRef", trial: Trial | None, pause: bool = False) -> None:
        self.task, self.trial, self.pause = task, trial, pause

    def __deepcopy__(self, memo: object) -> "Order":
        return self

    def __repr__(self) -> str:
        return "order"


class Worker(tune.Trainable):
    """Lives for the whole sweep, and reads the task from the object store once."""

    def setup(self, config: dict[str, Any]) -> None:
        warnings.simplefilter("ignore")
        thread_pools()
        self.task = ray.get(config["order"].task)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        order: Order = self.config["order"]
        if order.trial is None:
            time.sleep(_IDLE_SECONDS * order.pause)
            return {"done": True}
        return {"done": True, "outcome": run_trial(self.task, order.trial, threading.Event())}
