"""The executor for Ray Tune, on the sweep's side. `tune_process` is the other side."""

import json
import math
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from automl.errors import SearchError, count
from automl.execution import Notice, TrialSource
from automl.execution.cross_validate import TrialSpec
from automl.execution.payload import Payload
from automl.execution.process import Fault, PickledTrial, TuneProcess
from automl.families import Family
from automl.tasks import Task

# A trial that outlasts its time by this factor and these seconds is taken to hang.
HANG_FACTOR, HANG_SECONDS = 1.5, 2.0
# Tune reports every second, unless it is stuck, as it is for a minute after its head dies.
SILENT_SECONDS = 10


class TuneExecutor:
    """Runs each trial as one of Ray Tune's: on the cluster at `address`, or on a private Ray.

    If Ray fails, its trials go back to the queue, the user is told, and `on_failure` is called.
    """

    def __init__(
        self, cpus: int, address: str | None = None, runtime_env: dict[str, Any] | None = None
    ) -> None:
        self.cpus, self.address, self.runtime_env = cpus, address, runtime_env
        self.delay = 0.0  # seconds from `start` until Ray is launched
        self.memory = math.inf  # for trials on this machine; a cluster's nodes tell their own
        self.on_failure: Callable[[], None] = lambda: None
        self.process: TuneProcess | None = None
        self.lock, self.stopped = threading.Lock(), False
        self.failure = ""  # why Ray is not used after all
        self.capacity = self.workers = self.finished = self.silent_seconds = 0
        self.announced = False
        self.specs: dict[str, PickledTrial] = {}  # of the running trials

    @property
    def responding(self) -> bool:
        return self.process is not None and self.silent_seconds < SILENT_SECONDS

    def launch(self) -> None:
        """Start the child process, unless it is running or has been stopped."""
        try:
            with self.lock:
                if not (self.process or self.stopped):
                    self.process = TuneProcess(self.cpus, self.address, self.runtime_env)
        except OSError as error:
            self._give_up(f"Ray cannot be started: {error}")

    def prepare(
        self, task: Task, families: Sequence[Family], most_workers: int | None, threads: int
    ) -> None:
        """Pack the task for the workers. Without `most_workers`, every CPU gets one."""
        self.task = task
        mode = "max" if task.metric.greater_is_better else "min"
        try:
            self.setup = (Payload.pack(task, families), most_workers, threads, mode)
        except Exception as error:
            self._give_up(f"Your metric or estimator cannot be pickled for the workers: {error}")

    def _give_up(self, cause: str) -> None:
        if self.address:
            raise SearchError(f"{cause}.")
        self.failure = cause
        self.stop()

    def join(self, patience: float) -> int:
        """Wait for the cluster to accept the task. Returns how many workers it has room for."""
        assert self.process
        timer = threading.Timer(patience, self.process.process.kill)
        timer.start()
        try:
            self._send_payload(self.process)
        except (EOFError, OSError) as error:
            late = f"no answer in {patience:.0f} s"
            cause = self.process.last_error() if timer.is_alive() else late
            raise SearchError(f"Cannot use the Ray cluster at {self.address}: {cause}.") from error
        finally:
            timer.cancel()
        return self.capacity

    def _send_payload(self, process: TuneProcess) -> None:
        process.send(*self.setup)
        self.capacity, refusal = process.receive()
        if refusal:
            raise SearchError(refusal)

    def start(self, trials: TrialSource) -> None:
        self.trials = trials
        threading.Thread(target=self._serve, name="automl-tune", daemon=True).start()

    def stop(self) -> None:
        with self.lock:
            process, self.process, self.stopped = self.process, None, True
            if process:
                process.kill()

    def _serve(self) -> None:
        if self.trials.closed.wait(self.delay):
            return
        self.launch()
        if process := self.process:
            threading.Thread(target=self._watch_silence, name="automl-tune", daemon=True).start()
            try:
                if not self.capacity:
                    self._send_payload(process)
                while True:
                    event, *arguments = process.receive()
                    self.silent_seconds = 0
                    process.send(getattr(self, f"on_{event}")(*arguments))
            except Exception as error:
                ended = isinstance(error, EOFError | OSError)
                self.failure = process.last_error() if ended else str(error)
        if not self.trials.closed.is_set():
            self.stop()
            self.on_message(f"Trials go on in this process, without Ray: {self.failure}")
            for name in list(self.specs):
                self.on_error(name, "lost")
            self.on_failure()

    def _watch_silence(self) -> None:
        # Ticks are counted, so that a sweep that was suspended does not blame Ray.
        while not self.trials.closed.wait(1) and self.process:
            self.silent_seconds += 1
            if self.silent_seconds == SILENT_SECONDS and self.workers:
                self.on_message(f"Ray has not answered for {SILENT_SECONDS} s.")

    def on_idle(self, node: str, memory: float) -> PickledTrial | None:
        """The next trial for a worker on `node`, if there is one."""
        if self.capacity == 1:
            # The next choice sees the last result, which makes a single worker repeatable.
            self.trials.wait_until_recorded()
        where = (node, memory, math.inf) if self.address else ("", self.memory, self.capacity)
        if (trial := self.trials.take(True, *where)) is None:
            return None
        config = json.loads(json.dumps({"family": trial.family_name} | trial.params, default=repr))
        name, pickled = trial.record().model, cloudpickle.dumps(trial)
        spec = PickledTrial(name, config, pickled, self._timeout(trial), trial.family.custom)
        return self.specs.setdefault(name, spec)

    def _timeout(self, trial: TrialSpec) -> float:
        if trial.family.custom:
            # It cannot be asked to stop, and one fit this slow leaves no time for the others.
            return trial.seconds / len(self.task.fits(trial.family)) * HANG_FACTOR + HANG_SECONDS
        return math.inf if trial.must_finish else trial.seconds * HANG_FACTOR + HANG_SECONDS

    def on_result(self, name: str, pickled: bytes, peak_bytes: float) -> None:
        result = pickle.loads(pickled)
        del self.specs[name]
        self.finished += result.record.number > 0 and not self.trials.closed.is_set()
        self.trials.deliver(result, peak_bytes)

    def on_error(self, name: str, fault: Fault, detail: str = "") -> None:
        spec = self.specs.pop(name)
        if fault in ("lost", "unstarted"):
            self.trials.retry(name, began=fault == "lost")
            return
        self.finished += 1
        if fault == "memory":
            self.trials.fail(name, "failed", f"it ran out of memory{detail}, and was killed")
        elif fault == "crashed":
            self.trials.fail(name, "failed", f"it crashed its worker{detail}")
        elif spec.per_fit:
            self.trials.has_hung = True
            note = f"a fit hung, or took over {spec.timeout:.1f} s, and was killed"
            self.trials.fail(name, "failed", note)
        else:
            self.trials.fail(name, "timed out", "it ran far past its time, and was killed")

    def on_size(self, workers: int, capacity: int) -> None:
        """How many workers are up, and how many Ray has room for."""
        if self.address and capacity != self.capacity:
            self.on_message(Notice(f"The cluster now has room for {count(capacity, 'worker')}."))
        if workers >= capacity and not self.announced:
            self.announced = True
            self.on_message(Notice(f"Ray Tune is up, with {count(workers, 'worker')}."))
        self.workers, self.capacity = workers, capacity
        self.trials.resize(capacity)

    def on_message(self, line: str) -> None:
        self.trials.inbox.put(line)
