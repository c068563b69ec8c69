import math
import threading

import pytest

from automl.execution.refit import refit_members
from automl.families import Family
from automl.families.tabular.baseline import BASELINE_FAMILY
from automl.model.ensemble import Member
from tests.tables import mixed_table, task_of


@pytest.mark.parametrize(
    ("names", "seconds", "left_out"),
    [
        (["fails", "quick"], math.inf, ["fails"]),
        (["hangs", "quick"], 0.05, ["hangs", "quick"]),
        (["quick"], 0, ["quick"]),
    ],
)
def test_a_member_that_fails_or_is_late_keeps_its_validated_model(names, seconds, left_out):
    task, released = task_of(mixed_table("regression")), threading.Event()
    families = {
        "quick": BASELINE_FAMILY,
        "fails": Family(lambda *_: 1 / 0, None),
        "hangs": Family(lambda *_: released.wait(), None),
    }
    members = [Member(name, name, {}, 1, 1.0, ["validated"]) for name in names]
    assert refit_members(task, members, families, 1, seconds) == left_out
    released.set()
    assert [each.name for each in members if each.predictors == ["validated"]] == left_out
