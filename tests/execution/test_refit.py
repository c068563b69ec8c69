import math
import threading

import numpy as np
import pandas as pd
import pytest

import automl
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


def test_a_holdouts_rows_reach_the_saved_model(tmp_path, monkeypatch):
    monkeypatch.setattr("automl.tasks.tabular.HOLDOUT_FROM_ROWS", 100)
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    table = pd.DataFrame({"x": x, "y": x + noise})
    space = {"linear": {"penalty": 1e-6}}
    run = automl.sweep(table, "y", out=tmp_path / "run", space=space, max_trials=1, quiet=True)
    assert run.model.metadata.validation.startswith("a holdout of 40 rows")
    (member,) = (each for each in run.model.ensemble.members if each.family == "linear")
    fitted = member.predictors[0].predict(run.model.encoder.encode(table))[:, 0]
    np.testing.assert_allclose(fitted, np.polyval(np.polyfit(x, table["y"], 1), x), atol=1e-4)
