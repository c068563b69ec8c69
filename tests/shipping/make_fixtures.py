"""Writes a small run of each task in today's format: python -m tests.shipping.make_fixtures

Every later release has to open these and predict the same. So once a format has been released,
never write its folder again: raise the format's version, and this writes a new folder.
"""

import json
import shutil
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


def write(folder, table, rows, options):
    run = automl.sweep(table, out=folder / "run", max_trials=8, workers=1, quiet=True, **options)
    rows.to_csv(folder / "rows.csv", index=False)
    if "weighted_vote" in set(run.leaderboard["model"]):  # it has a member of every family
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
    shutil.rmtree(parent, ignore_errors=True)
    for name, *job in jobs():
        write(parent / name, *job)
