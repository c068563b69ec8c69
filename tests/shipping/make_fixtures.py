"""Writes a small run of each task in today's format: python -m tests.shipping.make_fixtures

Every later release has to open these and predict the same. So this writes only the folders
that are absent: those of a new format version, or of a new job.
"""

import json
from pathlib import Path

import automl
from automl import export_model
from automl.parts import FORMAT_VERSION
from tests.shipping import tables

FIXTURES = Path(__file__).parent / "fixtures"


def jobs():
    """By name: the training rows, the rows to predict, and the sweep's options."""
    for name, kind in [("classification", "binary"), ("regression", "regression")]:
        table = tables.with_dates_and_text(tables.labelled(kind, 130))
        space = tables.SMALL | ({"naive_bayes": {"smoothing": 0.1}} if kind == "binary" else {})
        yield name, table[:120], table[120:], {"target": "y", "space": space, "folds": 2}
    history, future = tables.split_sales(tables.sales())
    yield "forecasting", history, future.drop(columns="sold"), tables.FORECAST | {"folds": 2}
    table = tables.customers(130)[0]
    yield "clustering", table[:120], table[120:], {"task": "clustering"}
    table = tables.labelled("multiclass", 1010).round({"debt": 0})
    booster = {"learning_rate": 0.6, "num_leaves": 3, "value_encoding": True}
    space = {"lightgbm": booster, "naive_bayes": {"smoothing": 0.1}}
    yield "stacking", table[:1000], table[1000:], {"target": "y", "space": space, "folds": 2}


def write(folder, table, rows, options):
    run = automl.sweep(table, out=folder / "run", max_trials=8, workers=1, quiet=True, **options)
    rows.to_csv(folder / "rows.csv", index=False)
    if "stacked_ensemble" in set(run.leaderboard["model"]):
        export_model(run, folder / "stacked.automl", model="stacked_ensemble", refit=True)
    elif "weighted_vote" in set(run.leaderboard["model"]):  # it has a member of every family
        export_model(run, folder / "every-family.automl", model="weighted_vote", refit=True)
    for model in folder.rglob("*.automl"):
        scored = automl.load(model).predict_table(folder / "rows.csv")
        scored.to_csv(folder / f"{model.stem}.csv", index=False)
    # Leave out what names this machine, and what is no part of the format.
    journal = run.folder.journal.path
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    for record in records:
        for entry in record.get("entries", [record]):
            entry["worker"] = ""
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))
    for extra in (run.folder.report_file, run.folder.out_of_fold_file, run.path / ".lock"):
        extra.unlink(missing_ok=True)


if __name__ == "__main__":
    parent = FIXTURES / f"format-{FORMAT_VERSION}"
    for name, *job in jobs():
        if not (parent / name).exists():
            write(parent / name, *job)
