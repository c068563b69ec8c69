"""The scheduler, which decides which trial runs next and how long it may take."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from automl.execution.cross_validate import TrialSpec
from automl.leaderboard.ranking import TrialRecord
from automl.runtime import Clock
from automl.search.family_state import FamilyState
from automl.search.space import Space
from automl.settings import Settings
from automl.tasks import FINER_FOLDS, FINER_FOLDS_COST, Task

FIRST_TRIAL_SECONDS = 2.0
# Shares of the budget: the most for one trial, the same for a family that is not in the ensemble,
# and the most that every family gets unasked.
TRIAL_SHARE = 0.45
UNPROVEN_SHARE = 0.22
CHEAP_TRIAL_SHARE = 0.01
# From this share of the workers' time, and with so many rows in the first fold, a trial is pruned
# by what it adds to the ensemble instead of by its own loss.
COSTLY_TRIAL_SHARE, MIN_PRUNING_ROWS = 0.01, 400
# The claim on time of a family that is not in the ensemble; members claim their weight on top.
CLAIM_UNTRIED, CLAIM_NEAR, CLAIM_FAR = 0.04, 0.05, 0.005
NEAR_LOSS_RATIO = 1.1
# While this share of the budget is left, a few slow proposals in a row do not end the search.
SPARE_SHARE, PROPOSAL_ROUNDS = 0.1, 10
# Promotion fits an ensemble member again, more thoroughly. It begins at this share of the budget
# or this many trials, when the members change little.
PROMOTE_FROM_SHARE, PROMOTE_FROM_TRIALS = 0.5, 100
# Time is plentiful if the fit takes this share at most, and a stoppable family has had this many
# trials.
FAMILY_TRIALS, PROMOTED_TRIAL_SHARE = 8, 0.12
MAX_PROMOTED_MEMBERS = 5
_SAFETY = 1.25

Configuration = tuple[FamilyState, dict[str, Any]]


class Scheduler:
    """Runs the baselines, the portfolio's initial trials, and one trial of each cheap family.

    After that, time goes to each family in proportion to its weight in the ensemble.
    """

    def __init__(
        self, space: Space, task: Task, settings: Settings, clock: Clock, workers: int, threads: int
    ) -> None:
        self.task, self.clock, self.workers, self.threads = task, clock, workers, threads
        self.local_workers = workers  # those that refit; `workers` follows a cluster's size
        self.trials_left = settings.max_trials or math.inf
        self.unsupported: dict[str, str] = {}
        self.states: dict[str, FamilyState] = {}
        for name, each in space.families.items():
            if reason := each.family.reason_unsupported(task.shape):
                self.unsupported[name] = reason
            elif settings.monotone and not each.family.monotone:
                self.unsupported[name] = "it cannot keep monotone constraints"
            else:
                self.states[name] = FamilyState(each, task, settings.seed, clock.budget is not None)
        self.weights: Mapping[str, float] = {}
        self.members: Sequence[TrialRecord] = ()  # of the ensemble, the heaviest first
        self.blend: np.ndarray | None = None  # see `Candidates.blend`
        # Under a latency limit, a trial may be worth having for its speed alone.
        self.prunes_by_ensemble = not (task.shape.series or settings.max_latency_ms)
        self.count = 0
        self.has_model = False
        self.short_of_time = False
        self.baselines: deque[Configuration] = deque()
        self.initial_trials = self._queue_portfolio(space, counted=settings.max_trials is not None)

    def _queue_portfolio(self, space: Space, counted: bool) -> deque[Configuration]:
        initial_trials: list[Configuration] = []
        repeats: list[Configuration] = []
        seen: set[str] = set()
        cheap = (self.clock.budget or math.inf) * self.workers * CHEAP_TRIAL_SHARE
        for index, (name, written) in enumerate(space.portfolio):
            if (state := self.states.get(name)) is None:
                continue
            if not state.space.given:
                written = dict(state.space.family.scale_to_data(self.task.shape, written))
            params, first = self.task.params_for(state.space.family, written), name not in seen
            seen.add(name)
            if state.space.always and first:
                self.baselines.append((state, params))
            elif index < space.initial_trials:
                # When trials are counted, one family's first matters more than another's second.
                (repeats if counted and not first else initial_trials).append((state, params))
            elif first and (state.reads_text or state.seconds(params) <= cheap):
                initial_trials.append((state, params))
            else:
                state.portfolio.append(params)
        return deque(initial_trials + repeats)

    def restore(self, records: Sequence[TrialRecord]) -> None:
        """Take in the trials of a resumed run, so that none is repeated."""
        for record in records:
            self.count = max(self.count, record.number)
            if record.family in self.states and record.status not in ("skipped", "timed out"):
                self.states[record.family].begin(record.planned, record.params)
                self.record(record)

    def record(self, record: TrialRecord) -> None:
        state = self.states[record.family]
        state.record(record)
        searched = [each for each in self.states.values() if not each.space.always]
        if measured := [ratio for each in searched for ratio in each.slowness]:
            usual = max(statistics.median(measured), 1)
            # The others' times include a score of the text, which those that read it do without.
            for each in searched:
                each.others_slowness = 1 if each.reads_text else usual
        self.has_model |= record.status == "ok" and record.savable and not state.space.always

    def ask(self, custom_allowed: bool = True) -> TrialSpec | None:
        """None when nothing is left that fits in the time."""
        while self.baselines:
            state, params = self.baselines.popleft()
            if state.is_new(params):
                number = self._next_number() if state.tried else 0
                state.begin(params, params)
                return TrialSpec(number, state.space.name, state.space.family, params, params)
        if self.trials_left <= 0:
            return None
        for _ in range(PROPOSAL_ROUNDS if self.has_time_to_spare and self._all_idle() else 1):
            for state, planned in self._candidates(custom_allowed):
                if trial := self._fit_to_time(state, planned):
                    state.begin(planned, trial.params)
                    self.trials_left -= 1
                    return trial
        return None

    @property
    def has_time_to_spare(self) -> bool:
        return self.clock.search_left() > SPARE_SHARE * (self.clock.budget or math.inf)

    def _next_number(self) -> int:
        self.count += 1
        return self.count

    def _candidates(self, custom_allowed: bool) -> Iterator[Configuration]:
        """Configurations in the order of preference. One that is passed over is gone for good."""

        def usable(state: FamilyState) -> bool:
            return not state.retired and (custom_allowed or not state.space.family.custom)

        while chosen := next((each for each in self.initial_trials if usable(each[0])), None):
            self.initial_trials.remove(chosen)
            if chosen[0].is_new(chosen[1]):
                yield chosen
        if promotion_is_due(self.clock, self.count):
            for member in self.members[:MAX_PROMOTED_MEMBERS]:
                own = self.states.get(member.family)
                if own and usable(own) and (params := promoted(member, own, self.clock)):
                    yield own, params
        for state in sorted(filter(usable, self.states.values()), key=self._priority):
            refines = state.portfolio and state.refines_next and state.space.name in self.weights
            if refines and (proposal := state.propose()):
                yield state, proposal
            while state.portfolio:
                if state.is_new(params := state.portfolio.popleft()):
                    yield state, params
            if state.proposes and self._worth_a_proposal(state) and (proposal := state.propose()):
                yield state, proposal

    def _priority(self, state: FamilyState) -> float:
        """The family with the least time spent for its claim goes next."""
        leader = min(each.best_loss for each in self.states.values())
        near = state.best_loss <= leader + (NEAR_LOSS_RATIO - 1) * abs(leader)
        claim = CLAIM_NEAR if near else CLAIM_FAR
        if not state.tried:
            claim = CLAIM_UNTRIED
        usual = state.spent / max(len(state.tried), 1)
        upcoming = state.seconds(state.portfolio[0]) if state.portfolio else usual
        return (state.spent + upcoming / 2) / (claim + self.weights.get(state.space.name, 0))

    def _worth_a_proposal(self, state: FamilyState) -> bool:
        quickest = min((record.fit_seconds for record in state.records), default=0)
        worth = not self.has_model or 0.1 + quickest / 2 < self.clock.search_left()
        self.short_of_time |= not worth
        return worth

    def _fit_to_time(self, state: FamilyState, planned: dict[str, Any]) -> TrialSpec | None:
        family, params, seconds = state.space.family, planned, math.inf
        first = self.count == 0 or (not self.has_model and self._all_idle())
        if self.clock.budget is not None:
            seconds = self.clock.search_left()
            if self.task.refits:
                seconds /= 1 + family.refit_cost / state.fits / self.local_workers
            if not state.space.grid:
                seconds = min(seconds, self.clock.budget * self._share_of(state))
            if self.count == 0 and family.stoppable and not state.space.given:
                seconds = min(seconds, FIRST_TRIAL_SECONDS)
            seconds = max(seconds, 0.01)
            speed_up = state.seconds(params) / seconds
            if family.scale_to_budget and not state.space.given and speed_up > 1:
                params = dict(family.scale_to_budget(self.task.shape, params, speed_up))
            needed = state.seconds(params) * (0.3 if family.stoppable else 1)
            if needed > seconds and not first:
                self.short_of_time = True
                return None
        ensemble = self._ensemble_to_help(state, params)
        return TrialSpec(
            self._next_number(),
            state.space.name,
            family,
            params,
            planned,
            seconds,
            self.threads,
            state.prune_above(params) if ensemble is None else math.inf,
            must_finish=first,
            ensemble=ensemble,
        )

    def _ensemble_to_help(self, state: FamilyState, params: dict[str, Any]) -> np.ndarray | None:
        """A family's first trial is exempt, so that the leaderboard can compare it."""
        if self.blend is None or not self.prunes_by_ensemble or self.clock.budget is None:
            return None
        if state.space.given or state.best_loss == math.inf or not state.comparable(params):
            return None
        rows, *others = self.task.fits(state.space.family)
        costly = state.seconds(params) > COSTLY_TRIAL_SHARE * self.clock.budget * self.workers
        return self.blend[rows] if costly and others and rows.stop >= MIN_PRUNING_ROWS else None

    def _share_of(self, state: FamilyState) -> float:
        # Only a fit that can stop early or scale down makes any use of less time than it needs.
        family = state.space.family
        if not (family.stoppable or family.scale_to_budget):
            return TRIAL_SHARE
        rivals = [
            each for each in self.states.values() if not each.space.always and each is not state
        ]
        # A weight says little until some other family has had a trial.
        tested = not rivals or any(rival.records for rival in rivals)
        weight = self.weights.get(state.space.name, 0) * tested
        return UNPROVEN_SHARE + (TRIAL_SHARE - UNPROVEN_SHARE) * weight

    def _all_idle(self) -> bool:
        return all(len(state.tried) == len(state.records) for state in self.states.values())

    def skipped(self, reason: str) -> list[TrialRecord]:
        """A record for each family that had no trial; `reason` says why the search ended."""
        untried = {name: reason for name, state in self.states.items() if not state.records}
        notes = untried | self.unsupported
        return [TrialRecord(name, name, "skipped", note=note) for name, note in notes.items()]


def promotion_is_due(clock: Clock, trials: int) -> bool:
    return clock.budget is not None and (
        clock.elapsed() > PROMOTE_FROM_SHARE * clock.budget or trials >= PROMOTE_FROM_TRIALS
    )


def promoted(member: TrialRecord, state: FamilyState, clock: Clock) -> dict[str, Any] | None:
    """The most thorough version of a member that there is time for, unless one has been tried."""
    if state.space.given or (state.space.family.stoppable and len(state.records) < FAMILY_TRIALS):
        return None
    if member.cut_short or state.space.family.config(member.params).finer_folds:
        return None
    versions = list(_versions(member.params, state))
    if not all(state.is_new(params) for params, _ in versions):
        return None
    seconds = min(PROMOTED_TRIAL_SHARE * (clock.budget or 0), clock.search_left() / _SAFETY)
    return next((p for p, cost in versions if cost * member.fit_seconds <= seconds), None)


def _versions(params: dict[str, Any], state: FamilyState) -> Iterator[tuple[dict[str, Any], float]]:
    """Each with its cost over the member's, the costliest first."""
    slower = dict(state.space.family.slower(state.task.shape, params))
    slowness = state.seconds(slower) / state.seconds(params)
    # Only boosters and networks gain by finer folds; the rest would just predict more slowly.
    has_finer_folds = state.task.validated_as(finer_folds=True)[0] is not state.task
    if state.space.family.stoppable and has_finer_folds:
        if slower != params:
            yield slower | {FINER_FOLDS: True}, slowness * FINER_FOLDS_COST
        yield params | {FINER_FOLDS: True}, FINER_FOLDS_COST
    elif slower != params:
        yield slower, slowness
