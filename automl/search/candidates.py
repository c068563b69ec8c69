"""The finished trials that can still become part of the saved model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from automl.errors import StorageError
from automl.execution.cross_validate import TrialResult
from automl.leaderboard.ranking import TrialRecord, best_of_each_family, ranked
from automl.leaderboard.selection import EnsembleSelector
from automl.search.events import Event, TrialFinished
from automl.storage.folder import RunFolder
from automl.tasks import Task

# Weighing costs candidates times points, so big tables keep fewer candidates.
MIN_CANDIDATES, MAX_CANDIDATES, MAX_CELLS = 30, 100, 1_200_000


class Candidates:
    """Keeps a record of every trial, and the predictions and fold models of the best."""

    blend: np.ndarray | None = None  # the ensemble's predictions, as the surrogate reduces them

    def __init__(self, task: Task, folder: RunFolder, max_latency_ms: float | None) -> None:
        self.task, self.folder, self.max_latency_ms = task, folder, max_latency_ms
        self.size = int(np.clip(MAX_CELLS // len(task.truth), MIN_CANDIDATES, MAX_CANDIDATES))
        self.records = folder.journal.trials()
        self.kept, self.predictions = folder.kept(self.records, task)
        self.weights: dict[str, float] = {}
        # Trials whose files outlive their place here: a resumed run's model was chosen from them.
        self.spared = set(self.predictions)
        for _ in range(len(self.kept) - self.size):
            self._drop_one()
        # A trial whose files were lost counts as unfinished, so that it may run again.
        lost = set(folder.damaged)
        if not any(record.number for record in self.kept):
            lost = {record.model for record in self.records} - self.predictions.keys()
        self.records = [
            replace(e, status="timed out") if e.status == "ok" and e.model in lost else e
            for e in self.records
        ]

    def add(self, result: TrialResult) -> None:
        """Store a trial's files, before the journal names it: whatever that names is complete."""
        record = result.record
        self.folder.require_in_place()
        if result.predictions is not None:
            with self._or_deleted(record.model):
                self.folder.save_trial(record.model, result.predictions, result.models)
            self.kept.append(record)
            self.predictions[record.model] = result.predictions

    def write_journal(self, event: Event) -> None:
        if isinstance(event, TrialFinished):
            with self._or_deleted(event.record.model):
                self.folder.journal.add_trial(event.record)
            self.records.append(event.record)
            if len(self.kept) > self.size:
                self._drop_one()

    @contextmanager
    def _or_deleted(self, name: str) -> Iterator[None]:
        try:
            yield
        except StorageError:
            self.folder.delete_trial(name)
            raise

    def _drop_one(self) -> None:
        order = self.ranked()
        needed = {record.model for record in best_of_each_family(order)} | self.weights.keys()
        if self.max_latency_ms:
            quick = [record for record in order if record.predict_ms <= self.max_latency_ms / 2]
            needed |= {record.model for record in quick[: self.size // 2]}
        if spare := [record for record in order if record.model not in needed]:
            self.discard(name := spare[-1].model)
            if name not in self.spared:
                self.folder.delete_trial(name)

    def discard(self, name: str) -> None:
        self.kept = [record for record in self.kept if record.model != name]
        del self.predictions[name]

    def release_spared(self) -> None:
        """Delete the files that only the model which has now been replaced needed."""
        for name in self.spared - self.predictions.keys():
            self.folder.delete_trial(name)
        self.spared = set()

    def ranked(self) -> list[TrialRecord]:
        return ranked(self.kept, self.task.metric.greater_is_better)

    def selector(self) -> EnsembleSelector:
        return EnsembleSelector(self.task, self.kept, self.predictions, self.max_latency_ms)

    def reweigh(self) -> float:
        """Find the ensemble as it stands, and return its surrogate loss."""
        if not self.task.blends:
            best = self.ranked()[0]
            self.weights = {best.model: 1.0}
            return best.loss
        self.weights = self.selector().greedy_weights(None)
        blend = sum(weight * self.predictions[name] for name, weight in self.weights.items())
        self.blend = self.task.surrogate().reduce(np.asarray(blend))
        return self.task.surrogate().summed(self.blend, slice(None))

    def members(self) -> list[TrialRecord]:
        """The heaviest first."""
        members = [record for record in self.kept if record.model in self.weights]
        return sorted(members, key=lambda record: -self.weights[record.model])

    def family_weights(self) -> dict[str, float]:
        weights: dict[str, float] = {}
        for record in self.members():
            weights[record.family] = weights.get(record.family, 0) + self.weights[record.model]
        return weights
