"""Records what a real sweep costs, for replay.py: python -m tests.search.record_costs TABLE"""

import json
import math
import queue  # noqa: F401 (it keeps the real clock for its timeouts)
import re
import sys
import tempfile
import time
from collections import defaultdict
from unittest import mock

BUDGET = 40


def record(name, folder):
    from automl import controller
    from automl.report import sweep as report
    from automl.search.loop import SearchLoop
    from tests.search.replay import TABLES

    calls = {}

    def timed(owner, function, changed=lambda *arguments: arguments):
        def call(*arguments, original=getattr(owner, function)):  # noqa: B008
            started = time.monotonic()
            result = original(*changed(*arguments))
            calls[function] = arguments[0], started, time.monotonic()
            return result

        return mock.patch.object(owner, function, call)

    table, options = TABLES[name]
    with (
        timed(SearchLoop, "run"),
        timed(controller, "refit_members", lambda *arguments: (*arguments[:-1], math.inf)),
        mock.patch.object(report, "_UNTIMED_SECONDS", 0),  # explanations only fill spare time
    ):
        controller.sweep(table(), "y", out=folder, time_budget=BUDGET, workers=1, **options)
    ended, (loop, began, searched) = time.monotonic(), calls["run"]
    _, before, after = calls.get("refit_members", (None, 0, 0))
    candidates, trials, weights = loop.candidates, defaultdict(list), defaultdict(list)
    for record in candidates.kept:
        estimate = loop.scheduler.states[record.family].seconds(record.params, measured=False)
        slowness = max(record.fit_seconds / estimate, record.cut_short)
        size, refit = (
            candidates.folder.trial_bytes(record.model),
            record.refit_seconds / record.fit_seconds,
        )
        trials[record.family].append([slowness, refit, record.predict_ms, size, record.loss])
    for member in candidates.members():
        weights[member.family].append(candidates.weights[member.model])
    return {
        "start_seconds": began - loop.clock.started,
        "weighing_seconds": loop.weighing_seconds,
        "saving_seconds": ended - searched - (after - before),
        "refit_ratio": (after - before) / (sum(m.refit_seconds for m in candidates.members()) or 1),
        "weights": weights,
        "trials": {family: rows[:8] for family, rows in trials.items()},
    }


if __name__ == "__main__":
    # With one worker, processor time is the time that an idle machine would take.
    time.monotonic = time.perf_counter = time.process_time
    from tests.search.replay import COSTS

    with tempfile.TemporaryDirectory() as folder:
        new = json.dumps({sys.argv[1]: record(sys.argv[1], folder)})
    costs = json.loads(COSTS.read_text()) if COSTS.exists() else {}
    costs |= json.loads(new, parse_float=lambda text: float(f"{float(text):.3g}"))
    one_line = re.compile(r"\[[^\[\]]*\]")
    text = one_line.sub(lambda row: json.dumps(json.loads(row[0])), json.dumps(costs, indent=1))
    COSTS.write_text(text + "\n")
