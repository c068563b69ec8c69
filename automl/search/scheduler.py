"""The scheduler, which decides which trial runs next and how long it may take."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from automl.execution.cross_validate import Trial
from automl.leaderboard.ranking import Entry
from automl.runtime import Clock
from automl.search.family_state import Line
from automl.search.space import Space
from automl.settings import Settings
from automl.tasks import FINER_FOLDS, FINER_FOLDS_COST, Task

FIRST_TRIAL_SECONDS = 2.0
# Shares of the budget: the most for one trial, the same for a family that is not in the ensemble,
# and the most that every family gets unasked.
TRIAL_SHARE = 0.45
UNPROVEN_SHARE = 0.22
INTRODUCTION_SHARE = 0.03
# The claim on time of a family that is not in the ensemble; members claim their weight on top.
CLAIM_UNTRIED, CLAIM_NEAR, CLAIM_FAR = 0.08, 0.05, 0.005
NEAR_LOSS_RATIO = 1.1
# While this share of the budget is left, a few slow proposals in a row do not end the search.
SPARE_SHARE, PROPOSAL_ROUNDS = 0.1, 10

Candidate = tuple[Line, dict[str, Any]]


class Planner:
    """References first, then the opening starts and one trial of each cheap family. After that,
    time goes to each family in proportion to its weight in the ensemble.
    """

    def __init__(
        self, space: Space, task: Task, settings: Settings, clock: Clock, workers: int, threads: int
    ) -> None:
        self.task, self.clock, self.workers, self.threads = task, clock, workers, threads
        self.local_workers = workers  # those that refit; `workers` follows a cluster's size
        self.trials_left = settings.max_trials or math.inf
        self.objections: dict[str, str] = {}
        self.lines: dict[str, Line] = {}
        for name, each in space.families.items():
            if objection := each.family.objection(task.shape):
                self.objections[name] = objection
            elif settings.monotone and not each.family.monotone:
                self.objections[name] = "it cannot keep monotone constraints"
            else:
                self.lines[name] = Line(each, task, settings.seed, timed=clock.budget is not None)
        self.weights: Mapping[str, float] = {}
        self.members: Sequence[Entry] = ()  # of the ensemble, the heaviest first
        self.count = 0
        self.has_model = False
        self.short_of_time = False
        self.references: deque[Candidate] = deque()
        self.opening = self._lay_out(space, counted=settings.max_trials is not None)

    def _lay_out(self, space: Space, counted: bool) -> deque[Candidate]:
        opening: list[Candidate] = []
        repeats: list[Candidate] = []
        introduced: set[str] = set()
        cheap = (self.clock.budget or math.inf) * self.workers * INTRODUCTION_SHARE
        for index, (name, written) in enumerate(space.starts):
            if (line := self.lines.get(name)) is None:
                continue
            if not line.space.given:
                written = dict(line.space.family.sized(self.task.shape, written))
            params, first = line.normalised(written), name not in introduced
            introduced.add(name)
            if line.space.always and first:
                self.references.append((line, params))
            elif index < space.opening:
                # When trials are counted, one family's first matters more than another's second.
                (repeats if counted and not first else opening).append((line, params))
            elif first and line.seconds(params) <= cheap:
                opening.append((line, params))
            else:
                line.starts.append(params)
        return deque(opening + repeats)

    def restore(self, entries: Sequence[Entry]) -> None:
        """Take in the trials of earlier sittings, so that none is repeated."""
        for entry in entries:
            self.count = max(self.count, entry.number)
            if entry.family in self.lines and entry.status not in ("skipped", "timed out"):
                self.lines[entry.family].begin(entry.planned, entry.params)
                self.record(entry)

    def record(self, entry: Entry) -> None:
        line = self.lines[entry.family]
        line.record(entry)
        self.has_model |= entry.status == "ok" and entry.savable and not line.space.always

    def next_trial(self, foreign_allowed: bool = True) -> Trial | None:
        """None when nothing is left that fits in the time."""
        while self.references:
            line, params = self.references.popleft()
            if line.is_new(params):
                number = self._next_number() if line.tried else 0
                line.begin(params, params)
                return Trial(number, line.space.name, line.space.family, params, params)
        if self.trials_left <= 0:
            return None
        for _ in range(PROPOSAL_ROUNDS if self.has_time_to_spare and self._all_idle() else 1):
            for line, planned in self._candidates(foreign_allowed):
                if trial := self._fit_to_time(line, planned):
                    line.begin(planned, trial.params)
                    self.trials_left -= 1
                    return trial
        return None

    @property
    def has_time_to_spare(self) -> bool:
        return self.clock.search_left() > SPARE_SHARE * (self.clock.budget or math.inf)

    def _next_number(self) -> int:
        self.count += 1
        return self.count

    def _candidates(self, foreign_allowed: bool) -> Iterator[Candidate]:
        """Configurations in the order of preference. One that is passed over is gone for good."""

        def usable(line: Line) -> bool:
            return not line.retired and (foreign_allowed or not line.space.family.foreign)

        while chosen := next((each for each in self.opening if usable(each[0])), None):
            self.opening.remove(chosen)
            if chosen[0].is_new(chosen[1]):
                yield chosen
        if is_due(self.clock, self.count):
            for member in self.members[:MOST_MEMBERS]:
                own = self.lines.get(member.family)
                if own and usable(own) and (params := deepened(member, own, self.clock)):
                    yield own, params
        for line in sorted(filter(usable, self.lines.values()), key=self._turn):
            refines = line.starts and line.refines_next and line.space.name in self.weights
            if refines and (proposal := line.propose()):
                yield line, proposal
            while line.starts:
                if line.is_new(params := line.starts.popleft()):
                    yield line, params
            if line.proposes and self._worth_a_proposal(line) and (proposal := line.propose()):
                yield line, proposal

    def _turn(self, line: Line) -> float:
        """The family with the least time spent for its claim goes next."""
        leader = min(each.best_loss for each in self.lines.values())
        near = line.best_loss <= leader + (NEAR_LOSS_RATIO - 1) * abs(leader)
        claim = CLAIM_NEAR if near else CLAIM_FAR
        if not line.tried:
            claim = CLAIM_UNTRIED
        usual = line.spent / max(len(line.tried), 1)
        upcoming = line.seconds(line.starts[0]) if line.starts else usual
        return (line.spent + upcoming / 2) / (claim + self.weights.get(line.space.name, 0))

    def _worth_a_proposal(self, line: Line) -> bool:
        quickest = min((entry.fit_seconds for entry in line.entries), default=0)
        worth = not self.has_model or 0.1 + quickest / 2 < self.clock.search_left()
        self.short_of_time |= not worth
        return worth

    def _fit_to_time(self, line: Line, planned: dict[str, Any]) -> Trial | None:
        family, params, seconds = line.space.family, planned, math.inf
        first = self.count == 0 or (not self.has_model and self._all_idle())
        if self.clock.budget is not None:
            seconds = self.clock.search_left()
            if self.task.refits:
                seconds /= 1 + family.refit_cost / line.fits / self.local_workers
            if not line.space.grid:
                seconds = min(seconds, self.clock.budget * self._share_of(line))
            if self.count == 0 and family.stoppable and not line.space.given:
                seconds = min(seconds, FIRST_TRIAL_SECONDS)
            seconds = max(seconds, 0.01)
            if family.hurry and not line.space.given and line.seconds(params) > seconds:
                params = dict(family.hurry(self.task.shape, params, line.seconds(params) / seconds))
            needed = line.seconds(params) * (0.3 if family.stoppable else 1)
            if needed > seconds and not first:
                self.short_of_time = True
                return None
        return Trial(
            self._next_number(),
            line.space.name,
            family,
            params,
            planned,
            seconds,
            self.threads,
            line.hopeless_above(params),
            must_finish=first,
        )

    def _share_of(self, line: Line) -> float:
        # Only a fit that can be stopped or hurried makes any use of less time than it needs.
        family = line.space.family
        if not (family.stoppable or family.hurry):
            return TRIAL_SHARE
        rivals = [
            each for each in self.lines.values() if not each.space.always and each is not line
        ]
        # A weight says little until some other family has had a trial.
        tested = not rivals or any(rival.entries for rival in rivals)
        weight = self.weights.get(line.space.name, 0) * tested
        return UNPROVEN_SHARE + (TRIAL_SHARE - UNPROVEN_SHARE) * weight

    def _all_idle(self) -> bool:
        return all(len(line.tried) == len(line.entries) for line in self.lines.values())

    def skipped(self, reason: str) -> list[Entry]:
        """An entry for each family that had no trial; `reason` says why the search ended."""
        untried = {name: reason for name, line in self.lines.items() if not line.entries}
        notes = untried | self.objections
        return [Entry(name, name, "skipped", note=note) for name, note in notes.items()]


# Promotion fits an ensemble member again, more thoroughly. It begins at this share of the budget
# or this many trials, when the members change little.
PROMOTE_FROM_SHARE, PROMOTE_FROM_TRIALS = 0.5, 100
# Time is plentiful if the family has had this many trials, and the fit takes this share at most.
FAMILY_TRIALS, PROMOTED_TRIAL_SHARE = 8, 0.12
MOST_MEMBERS = 5
_SAFETY = 1.25


def is_due(clock: Clock, trials: int) -> bool:
    return clock.budget is not None and (
        clock.elapsed() > PROMOTE_FROM_SHARE * clock.budget or trials >= PROMOTE_FROM_TRIALS
    )


def deepened(member: Entry, line: Line, clock: Clock) -> dict[str, Any] | None:
    """The most thorough version of a member that there is time for, unless one has been tried."""
    # Only boosters and networks gain by it; the rest would just predict more slowly.
    if line.space.given or not line.space.family.stoppable or len(line.entries) < FAMILY_TRIALS:
        return None
    if member.cut_short or member.params.get(FINER_FOLDS):
        return None
    versions = list(_versions(member.params, line))
    if not all(line.is_new(params) for params, _ in versions):
        return None
    seconds = min(PROMOTED_TRIAL_SHARE * (clock.budget or 0), clock.search_left() / _SAFETY)
    return next((p for p, cost in versions if cost * member.fit_seconds <= seconds), None)


def _versions(params: dict[str, Any], line: Line) -> Iterator[tuple[dict[str, Any], float]]:
    """Each with its cost over the member's, the dearest first."""
    family, shape = line.space.family, line.task.shape
    slower = dict(family.slower(shape, params))
    slowness = family.seconds(shape, slower) / family.seconds(shape, params)
    if line.task.validated_as({FINER_FOLDS: True})[0] is not line.task:
        if slower != params:
            yield slower | {FINER_FOLDS: True}, slowness * FINER_FOLDS_COST
        yield params | {FINER_FOLDS: True}, FINER_FOLDS_COST
    elif slower != params:
        yield slower, slowness
