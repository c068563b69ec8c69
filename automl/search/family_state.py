"""One family's state in the search: what it has tried, what it costs, and what it tries next."""

import json
import math
import random
import statistics
import zlib
from collections import deque
from typing import TYPE_CHECKING, Any

from automl.families import Params
from automl.leaderboard.ranking import TrialRecord
from automl.search.space import Choices, FamilySpace
from automl.tasks import FINER_FOLDS_COST, Task

if TYPE_CHECKING:
    from automl.search.sampler import Sampler


MAX_FAILURES = 3
# Charged for every trial, so that quick families do not flood the leaderboard.
MIN_TRIAL_SECONDS = 0.25
_GUIDED_TRIES, _RANDOM_TRIES = 4, 40
_KEPT_AT_FIRST, _TRIALS_UNTIL_FREE = 0.75, 60
_TRIALS_BEFORE_PRUNING, _TRIALS_BEFORE_REFINING = 3, 4


class FamilyState:
    def __init__(self, space: FamilySpace, task: Task, seed: int, timed: bool) -> None:
        """Unless `timed`, costs are estimates alone, so that no choice depends on a clock."""
        self.space, self.task, self.timed = space, task, timed
        self.seed = (seed + zlib.crc32(space.name.encode())) % 2**31
        self.random = random.Random(self.seed)
        self.fits = len(task.fits(space.family))
        self.reads_text = space.family.reads_text and task.shape.text_terms > 0
        self.portfolio: deque[dict[str, Any]] = deque()
        self.records: list[TrialRecord] = []
        self.tried: set[str] = set()
        self.spent = 0.0
        self.best_loss = math.inf
        self.failures = 0
        self.slowness: deque[float] = deque(maxlen=5)  # measured over estimated time
        self.others_slowness = 1.0  # stands in until its own is measured
        self.first_losses: deque[float] = deque(maxlen=30)
        self.proposes = not space.grid and any(
            not isinstance(each, Choices) or len(each.choices) > 1
            for each in space.parameters.values()
        )
        self._sampler: Sampler | None = None
        self._told = 0

    @property
    def retired(self) -> bool:
        return self.failures >= MAX_FAILURES and self.best_loss == math.inf and not self.space.grid

    def seconds(self, params: dict[str, Any], measured: bool = True) -> float:
        """What a whole trial is expected to take."""
        slowness = statistics.median(self.slowness or [self.others_slowness]) if measured else 1
        config = self.space.family.config(params)
        fits = self.fits * (FINER_FOLDS_COST if config.finer_folds else 1)
        return slowness * fits * self.space.family.seconds(self.task.shape, config)

    def is_new(self, params: dict[str, Any]) -> bool:
        return _key(params) not in self.tried

    def begin(self, planned: dict[str, Any], params: dict[str, Any]) -> None:
        self.tried.add(_key(planned))
        self.spent += max(self.seconds(params, measured=False), MIN_TRIAL_SECONDS)

    def record(self, record: TrialRecord) -> None:
        """Take the result of a trial that `begin` was told of."""
        self.records.append(record)
        self.failures += record.status == "failed"
        estimate = self.seconds(record.params, measured=False)
        if self.timed:
            self.spent += max(record.fit_seconds, MIN_TRIAL_SECONDS)
            self.spent -= max(estimate, MIN_TRIAL_SECONDS)
            ratio = record.fit_seconds / max(estimate, 1e-3)
            if record.status == "timed out":
                self.slowness.append(ratio * self.fits)
            elif record.status == "ok":
                self.slowness.append(max(1.5 * ratio, 1) if record.cut_short else ratio)
        if record.status == "ok" and self.comparable(record.params):
            self.best_loss = min(self.best_loss, record.loss)
            self.first_losses.append(record.first_loss)

    def prune_above(self, params: dict[str, Any]) -> float:
        """The first fold's loss beyond which a trial is pruned: worse than most that finished."""
        too_few = len(self.first_losses) < _TRIALS_BEFORE_PRUNING
        if self.space.grid or too_few or not self.comparable(params):
            return math.inf
        best = min(self.first_losses)
        return max(statistics.median(self.first_losses), best + 0.03 * abs(best))

    def propose(self) -> dict[str, Any] | None:
        """An untried configuration from Optuna, or None once it keeps repeating itself."""
        if self._sampler is None:
            from automl.search.sampler import Sampler

            self._sampler = Sampler(self.space.parameters, self.seed + len(self.records))
        for record in self.records[self._told :]:
            if self.comparable(record.params):
                self._sampler.tell(record.params, record.loss)
        self._told = len(self.records)
        # In a small space TPE keeps coming back to its favourites, so chance has the last tries.
        for attempt in range(_GUIDED_TRIES + _RANDOM_TRIES):
            guided = attempt < _GUIDED_TRIES
            proposal = self._sampler.ask(at_random=not guided)
            proposal = self._near_the_best(proposal) if guided else proposal
            if self.is_new(params := self.task.params_for(self.space.family, proposal)):
                return params
        self.proposes = False
        return None

    def _near_the_best(self, proposal: dict[str, Any]) -> dict[str, Any]:
        """On few results Optuna can only guess, so most of the best configuration is kept."""
        keep = _KEPT_AT_FIRST * (1 - len(self.records) / _TRIALS_UNTIL_FREE)
        if self.best_loss == math.inf or self.space.given or self.random.random() < 0.2:
            return proposal
        best = next(record.params for record in self.records if record.loss == self.best_loss)
        return {
            name: best.get(name, value) if self.random.random() < keep else value
            for name, value in proposal.items()
        }

    @property
    def refines_next(self) -> bool:
        """Once there is something to refine, the portfolio takes turns with the sampler."""
        ready = len(self.first_losses) >= _TRIALS_BEFORE_REFINING
        return self.proposes and ready and len(self.tried) % 2 == 0

    def comparable(self, params: Params) -> bool:
        """Finer folds train on more rows, so their losses say nothing of other configurations."""
        return not self.space.family.config(params).finer_folds


def _key(params: dict[str, Any]) -> str:
    return json.dumps(params, sort_keys=True, default=repr)
