"""Prints a run for a person to read."""

import shlex

import pandas as pd

from automl.cli.output import print_table, show
from automl.phrases import count, printable
from automl.run.results import Run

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
    table, verdict, best = run.leaderboard, run.verdict, set(run.by_family["model"])
    shown = table["model"].isin(best) | table["selected"] | (table["family"] == "ensemble")
    print_rows(run, table[shown])
    for title, found in run.model.tables().items():
        print(f"\n{printable(title)}")
        print_table(found)
    saved = table[table["selected"]].iloc[0]
    trials = sum(entry.number > 0 for entry in run.entries)
    print(f"\nStopped after {count(trials, 'trial')}: {verdict.stopped}.")
    print(
        f"Saved {saved['model']}, {run.info.metric} {show(saved['score'])}: {run.folder.model_file}"
    )
    tested = {
        "On the test rows": verdict.test_scores,
        "The baseline there": verdict.baseline_test_scores,
    }
    for label, scores in tested.items():
        if shown_scores := {name: score for name, score in scores.items() if name in table.columns}:
            print(printable(f"{label}: {_pairs({**shown_scores})}"))
    if (threshold := getattr(run.model, "threshold", 0.5)) != 0.5:
        print(f"A row is positive from a probability of {threshold:.4g}; --threshold changes it.")
    for note in verdict.notes:
        print(printable(note))
    if run.report.exists():
        print(printable(f"Report: {run.report}"))
    print(f"Every trial: automl leaderboard {shlex.quote(str(run.path))}")
