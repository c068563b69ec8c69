"""When time is plentiful, the ensemble's members are fitted once more, and more thoroughly."""

from collections.abc import Iterator
from typing import Any

from automl.leaderboard.entry import Entry
from automl.search.clock import Clock
from automl.search.line import Line
from automl.tasks.base import FINER_FOLDS, FINER_FOLDS_COST

# It begins at this share of the budget or this many trials, when the members change little.
FROM_SHARE, FROM_TRIALS = 0.5, 100
# Time is plentiful if the family has had this many trials, and the fit takes this share at most.
FAMILY_TRIALS, TRIAL_SHARE = 8, 0.12
MOST_MEMBERS = 5
_SAFETY = 1.25


def is_due(clock: Clock, trials: int) -> bool:
    return clock.budget is not None and (
        clock.elapsed() > FROM_SHARE * clock.budget or trials >= FROM_TRIALS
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
    seconds = min(TRIAL_SHARE * (clock.budget or 0), clock.search_left() / _SAFETY)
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
