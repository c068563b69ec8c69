"""The finished trials that can still become part of the saved model."""

from dataclasses import replace

import numpy as np

from automl.errors import StorageError
from automl.execution.cross_validate import Outcome
from automl.leaderboard.ranking import Entry, best_of_each_family, ranked
from automl.leaderboard.selection import Ensembler
from automl.storage.folder import RunFolder
from automl.tasks import Task

# Weighing costs candidates times points, so big tables keep fewer candidates.
FEWEST_CANDIDATES, MOST_CANDIDATES, MAX_CELLS = 30, 100, 1_200_000


class Pool:
    """Journals every outcome, and keeps the predictions and models of the best only."""

    def __init__(self, task: Task, folder: RunFolder, max_latency_ms: float | None) -> None:
        self.task, self.folder, self.max_latency_ms = task, folder, max_latency_ms
        self.size = int(np.clip(MAX_CELLS // len(task.truth), FEWEST_CANDIDATES, MOST_CANDIDATES))
        self.entries = folder.journal.trials()
        self.candidates, self.predictions = folder.kept(self.entries, task)
        self.weights: dict[str, float] = {}
        # Trials whose files outlive their place here: a resumed run's model was chosen from them.
        self.spared = set(self.predictions)
        for _ in range(len(self.candidates) - self.size):
            self._drop_one()
        # A trial whose files were lost counts as unfinished, so that it may run again.
        lost = set(folder.damaged)
        if not any(entry.number for entry in self.candidates):
            lost = {entry.model for entry in self.entries} - self.predictions.keys()
        self.entries = [
            replace(e, status="timed out") if e.status == "ok" and e.model in lost else e
            for e in self.entries
        ]

    def add(self, outcome: Outcome) -> None:
        entry = outcome.entry
        self.folder.require_in_place()
        try:
            if outcome.predictions is not None:
                # Files first: whatever the journal names is complete.
                self.folder.save_trial(entry.model, outcome.predictions, outcome.models)
                self.candidates.append(entry)
                self.predictions[entry.model] = outcome.predictions
            self.folder.journal.add_trial(entry)
        except StorageError:
            self.folder.delete_trial(entry.model)
            raise
        self.entries.append(entry)
        if len(self.candidates) > self.size:
            self._drop_one()

    def _drop_one(self) -> None:
        order = self.ranked()
        needed = {entry.model for entry in best_of_each_family(order)} | self.weights.keys()
        if self.max_latency_ms:
            quick = [entry for entry in order if entry.predict_ms <= self.max_latency_ms / 2]
            needed |= {entry.model for entry in quick[: self.size // 2]}
        if spare := [entry for entry in order if entry.model not in needed]:
            self.discard(name := spare[-1].model)
            if name not in self.spared:
                self.folder.delete_trial(name)

    def discard(self, name: str) -> None:
        self.candidates = [entry for entry in self.candidates if entry.model != name]
        del self.predictions[name]

    def release_spared(self) -> None:
        """Delete the files that only the model which has now been replaced needed."""
        for name in self.spared - self.predictions.keys():
            self.folder.delete_trial(name)
        self.spared = set()

    def ranked(self) -> list[Entry]:
        return ranked(self.candidates, self.task.metric.greater_is_better)

    def ensembler(self) -> Ensembler:
        return Ensembler(self.task, self.candidates, self.predictions, self.max_latency_ms)

    def reweigh(self) -> float:
        """Find the ensemble as it stands, and return its surrogate loss."""
        if not self.task.blends:
            best = self.ranked()[0]
            self.weights = {best.model: 1.0}
            return best.loss
        self.weights = self.ensembler().greedy_weights(None)
        blend = sum(weight * self.predictions[name] for name, weight in self.weights.items())
        return self.task.surrogate().total(np.asarray(blend))

    def members(self) -> list[Entry]:
        """The heaviest first."""
        members = [entry for entry in self.candidates if entry.model in self.weights]
        return sorted(members, key=lambda entry: -self.weights[entry.model])

    def family_weights(self) -> dict[str, float]:
        weights: dict[str, float] = {}
        for entry in self.members():
            weights[entry.family] = weights.get(entry.family, 0) + self.weights[entry.model]
        return weights
