"""The search loop: takes in trial results, publishes events, and decides when to stop."""

import math
import queue
from collections.abc import Callable
from typing import Literal

from automl.errors import listing
from automl.execution import Notice
from automl.execution.cross_validate import TrialResult
from automl.leaderboard.ranking import TrialRecord
from automl.runtime import Clock
from automl.search.candidates import Candidates
from automl.search.events import Callback, EnsembleUpdated, Event, Progress, TrialFinished
from automl.search.scheduler import Scheduler
from automl.search.trial_queue import TrialQueue
from automl.settings import Settings

Reason = Literal["time", "slow", "trials", "target", "interrupt", "exhausted", "converged"]
# The search has converged when its last two thirds, and this many trials, gained less than this.
CONVERGED_TRIALS, CONVERGED_GAIN = 200, 1e-3
# What follows the search, in measured processor seconds: a fixed part, and parts that grow.
FINISH_SECONDS = 0.9
_PER_POINT, _PER_VALUE, _PER_BYTE = 3e-6, 7e-7, 3e-8
_PER_STEP_OF_HISTORY, _PER_TEST_ROW = 8e-8, 5e-6
# The search keeps the rest of the budget, even if refits then have to be left out.
MAX_FINISH_SHARE = 0.5
# A random holdout's rows add little, so refits on them get this share of the budget at most.
HOLDOUT_REFIT_SHARE = 0.2
# For the report's explanations: these seconds, or this share of a short budget.
EXPLAINING_SECONDS, EXPLAINING_SHARE = 1.0, 0.012
CHECKPOINT_SECONDS = 60.0
_TICK_SECONDS = 0.05


class SearchLoop:
    """Runs in the sweep's own thread, while executors take trials from its `trial_queue`."""

    def __init__(
        self, scheduler: Scheduler, candidates: Candidates, settings: Settings, clock: Clock
    ) -> None:
        self.scheduler, self.candidates = scheduler, candidates
        self.settings, self.clock = settings, clock
        # The journal comes first, so that whoever hears of a trial can read about it.
        self.listeners: list[Callback] = [candidates.write_journal]
        self.trial_queue = TrialQueue(scheduler)
        self.interrupted = False
        self.earlier_seconds = max((each.finished_at for each in candidates.records), default=0.0)
        self.history: list[tuple[int, float, float]] = []  # trials, seconds, ensemble loss
        self.weighing_seconds = 0.0
        self.reached_target = False
        self.count = 0
        scheduler.restore(candidates.records)
        self.next_checkpoint = CHECKPOINT_SECONDS if scheduler.has_model else 0.0
        self._reweigh()

    def run(self, progress: Progress, checkpoint: Callable[[], None]) -> Reason:
        self.listeners.insert(1, progress)
        try:
            while not (reason := self._reason_to_stop()):
                self._receive(progress, min(_TICK_SECONDS, max(self.clock.search_left(), 0.005)))
                progress.tick()
                if self._checkpoint_is_due():
                    checkpoint()
            self.trial_queue.closed.set()
            while not self.trial_queue.inbox.empty():
                self._receive(progress, 0)
        finally:
            self.trial_queue.closed.set()
        return reason

    def record_abandoned(self) -> None:
        """Record the trials that were still running when the search ended."""
        self._publish_starts()
        for record in self.trial_queue.abandoned():
            self._record(TrialResult(record))

    def _publish_starts(self) -> None:
        while self.trial_queue.started:
            self._publish(self.trial_queue.started.popleft())

    def _publish(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def interrupt(self) -> None:
        self.interrupted = True

    def _checkpoint_is_due(self) -> bool:
        """A killed run should leave a model: the first one, then a newer one now and then."""
        if not self.scheduler.has_model or self.clock.elapsed() < self.next_checkpoint:
            return False
        self.next_checkpoint = self.clock.elapsed() * 1.3 + CHECKPOINT_SECONDS
        return self.clock.search_left() > 2 * self.clock.reserve

    def _receive(self, progress: Progress, seconds: float) -> None:
        try:
            message = self.trial_queue.inbox.get(timeout=seconds)
        except queue.Empty:
            return
        finally:
            self._publish_starts()
        try:
            if isinstance(message, Exception):
                raise message
            if isinstance(message, str):
                (progress.say if isinstance(message, Notice) else progress.warn)(message)
            else:
                self._record(message)
        finally:
            self.trial_queue.inbox.task_done()

    def _record(self, result: TrialResult) -> None:
        record = result.record
        record.finished_at = self.earlier_seconds + self.clock.elapsed()
        self.candidates.add(result)
        self._publish(TrialFinished(record))
        self.count += 1
        with self.trial_queue.lock:
            self.scheduler.record(record)
            self.trial_queue.running -= 1
        if record.status != "ok" or not record.savable:
            return
        target, loss = self.settings.target_score, self.candidates.task.metric.loss
        self.reached_target |= target is not None and loss(record.score) <= loss(target)
        weighed_at = self.history[-1][0] if self.history else 0
        if self.count >= weighed_at * 1.08 and self.clock.search_left() > self.weighing_seconds:
            self._reweigh()

    def _reweigh(self) -> None:
        if self.candidates.kept:
            started = self.clock.cpu_time()
            self.history.append((self.count, self.clock.elapsed(), self.candidates.reweigh()))
            self.scheduler.weights = self.candidates.family_weights()
            self.scheduler.blend = self.candidates.blend
            self.scheduler.members = self.candidates.members()
            self.weighing_seconds = self.clock.cpu_time() - started
            self._publish(EnsembleUpdated(dict(self.candidates.weights), self.history[-1][2]))
        self.clock.reserve = self._time_to_finish()

    def _time_to_finish(self) -> float:
        budget, seconds = self.clock.budget or math.inf, self.time_to_save()
        seconds += self.weighing_seconds * (len(self.candidates.task.folds) + 1)
        seconds += min(EXPLAINING_SECONDS, EXPLAINING_SHARE * budget)
        seconds += self._time_to_refit(self.worth_refitting(self.candidates.members()))
        return min(seconds, MAX_FINISH_SHARE * budget)

    def _time_to_refit(self, members: list[TrialRecord]) -> float:
        seconds = [member.refit_seconds for member in members]
        return max([*seconds, sum(seconds) / self.scheduler.local_workers])

    def worth_refitting(self, members: list[TrialRecord]) -> list[TrialRecord]:
        """Which of an ensemble's members, the heaviest first, to fit again on all rows."""
        task, chosen = self.candidates.task, list[TrialRecord]()
        if task.refits:
            return members
        seconds = HOLDOUT_REFIT_SHARE * (self.clock.budget or math.inf)
        for member in members if task.may_refit else ():
            sampled = (member.params.get("max_rows") or math.inf) < task.shape.rows
            if not sampled and self._time_to_refit([*chosen, member]) <= seconds:
                chosen.append(member)
        return chosen

    def time_to_save(self) -> float:
        """Seconds to score the ensemble and write the model, its predictions and the report."""
        task, members = self.candidates.task, self.candidates.members()
        shape, tested = task.shape, 0 if task.held_out is None else len(task.held_out)
        # A validation point has a probability for each class, but only one step of a forecast.
        values = 1 if shape.series else shape.outputs
        seconds = FINISH_SECONDS + len(task.truth) * (_PER_POINT + _PER_VALUE * values)
        seconds += _PER_BYTE * sum(self.candidates.folder.trial_bytes(m.model) for m in members)
        latency = sum(member.predict_ms for member in members if member.predict_ms > 0) / 1000
        # In a batch, a row or a series costs about a twentieth of what it does alone.
        predictions = tested / 20
        if shape.series:
            # A forecaster stores its history, and forecasts for its file and for the report.
            seconds += _PER_STEP_OF_HISTORY * shape.rows + _PER_POINT * tested * len(members)
            predictions = 2 + predictions / shape.outputs
        return seconds + predictions * latency + _PER_TEST_ROW * tested

    def _reason_to_stop(self) -> Reason | None:
        if self.trial_queue.drained:
            if self.scheduler.trials_left <= 0:
                return "trials"
            if not self.scheduler.short_of_time:
                return "exhausted"
            return "slow" if self.scheduler.has_time_to_spare else "time"
        # A sweep waits for its first model, however short the budget or early the interrupt.
        if not self.scheduler.has_model:
            return None
        if self.interrupted:
            return "interrupt"
        if self.reached_target:
            return "target"
        if self.clock.search_left() <= 0:
            return "time"
        return "converged" if self._converged() else None

    def _converged(self) -> bool:
        if self.settings.max_trials or self.settings.space is not None:
            return False
        recent = max(CONVERGED_TRIALS, self.count * 2 / 3)
        earlier = [loss for count, _, loss in self.history if count <= self.count - recent]
        return bool(earlier) and self._gain_since(earlier[-1]) < CONVERGED_GAIN

    def _gain_since(self, loss: float) -> float:
        return (loss - self.history[-1][2]) / (abs(loss) or 1)

    def advice(self, reason: Reason, selected: TrialRecord) -> list[str]:
        notes = []
        weights = selected.members or {selected.model: 1.0}
        unconverged = [record.model for record in self.candidates.records if record.unconverged]
        if early := [name for name in unconverged if name in weights]:
            share = sum(weights[name] for name in early)
            notes.append(
                f"Cut short far from convergence: {listing(early)}, with {share:.0%} of the saved "
                "model's weight. A sweep with a longer --time-budget should do better."
            )
        elif reason in ("time", "slow") and self._still_improving():
            notes.append(
                "The search was still gaining: `automl resume` with more time should help."
            )
        if (limit := self.settings.max_latency_ms) and selected.predict_ms > limit:
            notes.append(f"No model predicts a row within {limit:g} ms; this is the quickest.")
        loss = self.candidates.task.metric.loss
        states = self.scheduler.states
        references = [e for e in self.candidates.ranked() if states[e.family].space.always]
        if references and loss(selected.score) >= loss(references[0].score):
            notes.append(f"Nothing beat {references[0].model}: the data may hold no signal.")
        return notes

    def _still_improving(self) -> bool:
        earlier = [loss for _, at, loss in self.history if at <= self.clock.elapsed() * 2 / 3]
        gained = not earlier or self._gain_since(earlier[-1]) > 5 * CONVERGED_GAIN
        return gained or any(member.cut_short for member in self.candidates.members())
