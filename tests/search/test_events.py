"""Callbacks hear of every trial, and messages go through `logging`."""

import json
import logging

import pytest

import automl
from tests.tables import mixed_table

QUICK = {"target": "y", "max_trials": 3, "workers": 1, "folds": 2}


def test_callbacks_get_the_events_that_the_journal_records(tmp_path):
    events = []
    run = automl.sweep(mixed_table(), out=tmp_path, callbacks=[events.append], **QUICK)
    lines = map(json.loads, (tmp_path / "journal.jsonl").read_text().splitlines())
    journal = [(line["model"], line["params"]) for line in lines if line["event"] == "trial"]
    started = [event for event in events if isinstance(event, automl.TrialStarted)]
    finished = [event for event in events if isinstance(event, automl.TrialFinished)]
    assert [(event.model, event.params) for event in started] == journal
    assert [(event.record.model, event.record.params) for event in finished] == journal
    assert all(events.index(a) < events.index(b) for a, b in zip(started, finished, strict=True))
    *_, last = (event for event in events if isinstance(event, automl.EnsembleUpdated))
    saved = run.leaderboard.set_index("model").loc["greedy_ensemble", "members"]
    assert last.weights == pytest.approx(saved)

    more = []
    automl.resume(run, max_trials=1, callbacks=[more.append])
    assert sum(isinstance(event, automl.TrialFinished) for event in more) == 1


def test_a_failing_callback_stops_the_search_and_loses_no_model(tmp_path):
    def fail(event):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        automl.sweep(mixed_table(), out=tmp_path, callbacks=[fail], **QUICK | {"max_trials": 500})
    assert len(automl.Run(tmp_path).records) < 30
    assert automl.load(tmp_path).evaluate(mixed_table(seed=1))["roc_auc"] > 0.8


def test_a_programs_own_handler_gets_the_messages_instead(tmp_path, capsys, monkeypatch):
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    monkeypatch.setattr(logging.root, "handlers", [handler])
    automl.sweep(mixed_table(rows=60), out=tmp_path, **QUICK)
    assert capsys.readouterr().err == ""
    levels = {record.getMessage().split()[0]: record.levelname for record in records}
    assert (levels["Guardrail"], levels["Ranking"]) == ("WARNING", "INFO")
