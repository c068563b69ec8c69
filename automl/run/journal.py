"""The append-only record of a run: one JSON object a line."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from automl.files import writing
from automl.leaderboard.entry import Entry


@dataclass
class Verdict:
    """What was saved, and the rows that exist only once a search has been summed up."""

    selected: str
    entries: list[Entry]
    stopped: str = ""
    notes: list[str] = field(default_factory=list)
    test_scores: dict[str, float] = field(default_factory=dict)


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add_trial(self, entry: Entry) -> None:
        self._append({"event": "trial", **asdict(entry)})

    def add_verdict(self, verdict: Verdict) -> None:
        self._append({"event": "saved", **asdict(verdict)})

    def trials(self) -> list[Entry]:
        return [Entry(**record) for record in self._records("trial")]

    def verdict(self) -> Verdict | None:
        """The latest, which describes the model file."""
        if not (records := self._records("saved")):
            return None
        latest = records[-1]
        latest["entries"] = [Entry(**record) for record in latest["entries"]]
        return Verdict(**latest)

    def _append(self, record: dict[str, Any]) -> None:
        line = json.dumps(record, default=repr).encode() + b"\n"
        with writing(self.path), self.path.open("a+b") as file:
            if file.tell():
                # After a crash in mid-line, start a new one, so that only the torn entry is lost.
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line
            file.write(line)

    def _records(self, event: str) -> list[dict[str, Any]]:
        records = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict) and record.pop("event", None) == event:
                records.append(record)
        return records
