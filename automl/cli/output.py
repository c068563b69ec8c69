"""Prints tables, JSON and a run's summary."""

import json
import math
import shlex
import sys
from typing import TYPE_CHECKING, Any

from automl.errors import count, printable

if TYPE_CHECKING:
    import pandas as pd

    from automl.storage.run import Run


def show(value: Any) -> str:
    """A cell as a person reads it."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return ""
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    if isinstance(value, bool):
        return "yes" * value
    return "" if value is None or str(value) == "<NA>" else printable(value)


def encodable(text: str) -> str:
    """The text as standard output shows it, with escapes for what its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_table(frame: pd.DataFrame) -> None:
    """Aligned columns, never cut to the terminal's width."""
    columns = []
    for name, cells in frame.items():
        texts = [encodable(text) for text in (printable(name), *map(show, cells.tolist()))]
        width = max(map(len, texts))
        align = str.rjust if cells.dtype.kind in "iuf" else str.ljust
        columns.append([align(text, width) for text in texts])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_json(content: Any) -> None:
    """Strict JSON: an undefined number is null."""
    strict = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=2))


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


_BRIEF = ["rank", "model", "family", "score", "score_std", "fit_seconds", "predict_ms", "selected"]


def print_rows(run: Run, rows: pd.DataFrame, details: bool = False) -> None:
    direction = "higher" if run.info.greater_is_better else "lower"
    print(printable(f"Score: {run.info.metric} ({direction} is better), {run.info.validation}"))
    ranked = rows[rows["rank"].notna()]
    if details:
        ranked = ranked.assign(
            fold_scores=[" ".join(map(show, scores)) for scores in ranked["fold_scores"]],
            params=[_pairs(row.members or row.params) for row in ranked.itertuples()],
        ).drop(columns=["status", "members", "note"])
    else:
        ranked = ranked[ranked.columns.intersection([*_BRIEF, "tied_with_leader"])]
    print_table(ranked)
    for row in rows.itertuples():
        if row.note:
            status = "" if row.status == "ok" else f" {row.status}"
            print(printable(f"{row.model}{status}: {row.note}"))
        if row.members and not details:
            print(f"{row.model}: {_pairs({name: round(w, 3) for name, w in row.members.items()})}")


def _pairs(values: dict[str, object]) -> str:
    return ", ".join(
        f"{name}={show(v) if isinstance(v, float) else v}" for name, v in values.items()
    )


def print_summary(run: Run) -> None:
    """The best of each family, and what was saved."""
    table, summary, best = run.leaderboard, run.summary, set(run.by_family["model"])
    shown = table["model"].isin(best) | table["selected"] | (table["family"] == "ensemble")
    print_rows(run, table[shown])
    for title, found in run.model.tables().items():
        print(f"\n{printable(title)}")
        print_table(found)
    saved = table[table["selected"]].iloc[0]
    trials = sum(record.number > 0 for record in run.records)
    print(f"\nStopped after {count(trials, 'trial')}: {summary.stopped}.")
    print(
        f"Saved {saved['model']}, {run.info.metric} {show(saved['score'])}: {run.folder.model_file}"
    )
    tested = {
        "On the test rows": summary.test_scores,
        "The baseline there": summary.baseline_test_scores,
    }
    for label, scores in tested.items():
        if shown_scores := {name: score for name, score in scores.items() if name in table.columns}:
            print(printable(f"{label}: {_pairs({**shown_scores})}"))
    if (threshold := getattr(run.model, "threshold", 0.5)) != 0.5:
        print(f"A row is positive from a probability of {threshold:.4g}; --threshold changes it.")
    for note in summary.notes:
        print(printable(note))
    if run.report.exists():
        print(printable(f"Report: {run.report}"))
    print(f"Every trial: automl leaderboard {shlex.quote(str(run.path))}")
