"""Answers the calls of Ray's host: hands it trials, and takes in what became of them."""

import pickle
import time

import cloudpickle

from automl.phrases import count
from automl.search.dispatch import Dispatch, Machine
from automl.search.messages import Channel, Fault, Order
from automl.search.trial import Trial

# A trial that outlasts its time by this factor and these seconds is taken to hang.
HANG_FACTOR, HANG_SECONDS = 1.5, 2.0
# The host reports every second, unless it is stuck, as it is for a minute after its head dies.
SILENT_SECONDS = 10.0


class Relay:
    def __init__(self, dispatch: Dispatch, attached: bool) -> None:
        self.dispatch, self.attached = dispatch, attached
        self.workers = 0  # those that are up
        self.orders: dict[str, Order] = {}
        self.heard_at = time.monotonic()

    @property
    def silent(self) -> bool:
        return time.monotonic() - self.heard_at > SILENT_SECONDS

    def serve(self, channel: Channel) -> None:
        """Returns only by an error, such as the host's end."""
        while True:
            method, *arguments = channel.receive()
            self.heard_at = time.monotonic()
            channel.send(getattr(self, method)(*arguments))

    def take(self, node: str, memory: float) -> Order | None:
        if self.dispatch.planner.workers == 1:
            # The next choice sees the last result, which makes a single worker repeatable.
            self.dispatch.wait_until_recorded()
        machine = Machine(node, memory) if self.attached else None
        if (trial := self.dispatch.take(machine=machine)) is None:
            return None
        name, foreign = trial.entry().model, trial.family.foreign
        self.orders[name] = Order(name, cloudpickle.dumps(trial), self._limit(trial), foreign)
        return self.orders[name]

    def _limit(self, trial: Trial) -> float:
        if trial.family.foreign:
            # It cannot be asked to stop, and one fit this slow leaves no time for the others.
            fits = len(self.dispatch.planner.task.fits(trial.family))
            return trial.seconds / fits * HANG_FACTOR + HANG_SECONDS
        return float("inf") if trial.must_finish else trial.seconds * HANG_FACTOR + HANG_SECONDS

    def finish(self, name: str, outcome: bytes, peak_bytes: float) -> None:
        del self.orders[name]
        self.dispatch.deliver(pickle.loads(outcome), peak_bytes)

    def fail(self, name: str, fault: Fault, detail: str = "") -> None:
        order = self.orders.pop(name)
        if fault == "lost":
            self.dispatch.retry(name)
        elif fault == "memory":
            self.dispatch.fail(name, "failed", f"it ran out of memory{detail}, and was killed")
        elif fault == "crashed":
            self.dispatch.fail(name, "failed", f"it crashed its worker{detail}")
        elif order.each_fit:
            self.dispatch.has_hung = True
            note = f"a fit hung, or took over {order.seconds:.1f} s, and was killed"
            self.dispatch.fail(name, "failed", note)
        else:
            self.dispatch.fail(name, "timed out", "it ran far past its time, and was killed")

    def resize(self, workers: int, capacity: int) -> None:
        if self.attached and capacity != self.dispatch.planner.workers:
            self.say(f"The cluster now has room for {count(capacity, 'worker')}.")
        self.workers, self.dispatch.planner.workers = workers, capacity

    def say(self, line: str) -> None:
        self.dispatch.inbox.put(line)

    def give_back(self) -> None:
        """The host is gone, and its trials with it."""
        self.workers = 0
        for name in list(self.orders):
            self.fail(name, "lost")
