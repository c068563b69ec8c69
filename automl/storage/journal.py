"""The append-only record of a run: one JSON object a line."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from automl.files import writing
from automl.leaderboard.ranking import TrialRecord
from automl.storage.migrations import from_record, to_record


@dataclass
class RunSummary:
    """Which model was saved, and the leaderboard rows of ensembles and skipped families."""

    selected: str
    records: list[TrialRecord]
    stopped: str = ""
    notes: list[str] = field(default_factory=list)
    test_scores: dict[str, float] = field(default_factory=dict)
    baseline_test_scores: dict[str, float] = field(default_factory=dict)
    # How many of the journal's first trials the saved model was chosen from.
    chosen_from: int = 0


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add_trial(self, record: TrialRecord) -> None:
        self._append({"event": "trial", **to_record(record)})

    def add_summary(self, summary: RunSummary) -> None:
        records = [to_record(record) for record in summary.records]
        self._append({"event": "saved", **to_record(summary), "records": records})

    def trials(self) -> list[TrialRecord]:
        return [record for record in self._records() if isinstance(record, TrialRecord)]

    def summary(self) -> RunSummary | None:
        """The latest summary, which describes the model file."""
        latest, trials = None, 0
        for record in self._records():
            if isinstance(record, TrialRecord):
                trials += 1
            else:
                latest, record.chosen_from = record, record.chosen_from or trials
        return latest

    def is_finished(self) -> bool:
        """Whether a search has ended, and no trial has come since."""
        last = list(self._records())[-1:]
        return any(isinstance(record, RunSummary) and record.stopped for record in last)

    def _append(self, record: dict[str, Any]) -> None:
        line = json.dumps(record, default=repr).encode() + b"\n"
        with writing(self.path), self.path.open("a+b", buffering=0) as file:
            if size := file.tell():
                # After a crash in mid-line, start a new one, so that only the torn record is lost.
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size)
                raise

    def _records(self) -> Iterator[TrialRecord | RunSummary]:
        """The journal's records, without lines that are torn, lack a field or are another event."""
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                record = json.loads(line)
                if record["event"] == "trial":
                    yield from_record(TrialRecord, record, self.path)
                elif record["event"] == "saved":
                    summary = from_record(RunSummary, record, self.path)
                    rows: list[Any] = summary.records
                    summary.records = [from_record(TrialRecord, row, self.path) for row in rows]
                    yield summary
