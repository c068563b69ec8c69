"""Writes the schema, and small runs in today's format: python -m tests.storage.make_fixtures

Every later release has to open these and predict the same. So this adds only what is absent, and
refuses a class that has changed without a new version. While the format has never been released,
--unreleased writes its schema and runs anew. Runs that need an absent extra are left as they are.
"""

import argparse
import dataclasses
import importlib.util
import json
import os
import pkgutil
import shutil
import sys
import tempfile
import types
import typing
from pathlib import Path

import numpy as np

import automl
from automl import export_model
from automl.storage.archive import FORMAT_VERSION, Component
from tests import customers as tables

FIXTURES = Path(__file__).parent / "fixtures"
SCHEMA = FIXTURES / "schema.json"
# The modules that a run needs beyond the core.
NEEDS = {
    "boosters": ("catboost", "xgboost"),
    "pretrained": ("chronos", "torch"),
    "sentences": ("tokenizers",),
}
BOOSTERS = {
    "catboost": {"learning_rate": 0.8, "depth": 2},
    "xgboost": {"learning_rate": 0.8, "max_depth": 2},
}


def lacks(name):
    return [module for module in NEEDS.get(name, ()) if not importlib.util.find_spec(module)]


def schema():
    """Each tag's version, and its fields with their types and defaults. It names no class."""
    from automl.storage.registry import CLASSES

    tags = {pkgutil.resolve_name(f"automl.{home}"): tag for tag, (_, home) in CLASSES.items()}

    def describe(kind):
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Literal:
            return " | ".join(sorted(map(json.dumps, arguments)))
        if origin in (typing.Union, types.UnionType):
            return " | ".join(sorted(map(describe, arguments)))
        if origin:
            return f"{describe(origin)}[{', '.join(map(describe, arguments))}]"
        if kind in tags:
            return f"<{tags[kind]}>"
        if isinstance(kind, type) and issubclass(kind, Component):
            return "<any tag>"
        return {np.ndarray: "array", type(None): "null", ...: "..."}.get(kind) or kind.__name__

    def fields(kind):
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            # Older files get the default, so it is part of the format.
            default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
            if field.init:
                yield field.name, describe(hints[field.name]) + default

    return {
        tag: {"version": CLASSES[tag][0], "fields": dict(fields(kind))}
        for kind, tag in tags.items()
    }


def unversioned_changes(old, new):
    """The tags that are gone, or that have changed without a higher version."""
    return [
        tag
        for tag, was in old.items()
        if tag not in new or (new[tag] != was and new[tag]["version"] <= was["version"])
    ]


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
    yield from further_jobs()


def further_jobs():
    quick = {"target": "y", "folds": 2}
    for name, kind, space in [
        ("trees", "multiclass", {"extra_trees": {"trees": 3}, "decision_tree": {"max_depth": 3}}),
        ("custom", "binary", {"own": {"estimator": "sklearn.linear_model:LogisticRegression"}}),
        ("killed", "regression", {"linear": {"penalty": [1.0, 3.0, 10.0, 30.0]}}),
        ("boosters", "binary", BOOSTERS),
    ]:
        table = tables.labelled(kind, 90)
        yield name, table[:80], table[80:], quick | {"space": space}
    table = tables.with_dates_and_text(tables.labelled("regression", 130)).sort_values("joined")
    options = {"time_column": "joined", "space": {"kernel_ridge": tables.SMALL["kernel_ridge"]}}
    yield "forward", table[:120], table[120:], {"target": "y"} | options
    options = {"space": {"linear": {"penalty": 1.0}}, "embeddings": "always"}
    yield "sentences", table[:40], table[120:], quick | options
    table = tables.labelled("regression", 410)
    table["pack"] = [f"{n % 60} g {'tin' if n % 3 else 'jar'}" for n in range(len(table))]
    added = {"binned_pairs": 4, "selected_crosses": 12}
    space = {
        "lightgbm": added | {"learning_rate": 0.6, "num_leaves": 3, "group_scores": 12},
        "neural_network": {"embedding_size": 2, "width": 8, "depth": 1, "objective": "tweedie"},
    }
    yield (
        "generated",
        table[:400],
        table[400:],
        quick | {"space": space, "types": {"pack": "category"}},
    )
    history, future = tables.split_sales(tables.sales(52))  # a public holiday is among the steps
    for name, options in [
        ("holidays", {"holidays": "US", "families": ["naive", "drift", "regression"]}),
        ("pretrained", {"space": {"chronos": {"size": "tiny"}}}),
    ]:
        yield name, history, future.drop(columns="sold"), tables.FORECAST | {"folds": 2} | options
    sparse = history.assign(sold=history["sold"].round() * (history["offer"] > 0.7))
    options = {"folds": 2, "families": ["croston", "naive"], "max_trials": 2}
    yield "intermittent", sparse, future.drop(columns="sold"), tables.FORECAST | options
    table = tables.customers(60)[0]
    for family in ("gaussian_mixture", "hierarchical"):
        options = {"task": "clustering", "families": family, "max_trials": 1}
        yield family, table[:50], table[50:], options


def sweep_until_killed(folder, table, options):
    """In a child process, which is killed as it stores its third trial."""
    import multiprocessing

    child = multiprocessing.get_context("spawn").Process(target=die, args=(folder, table, options))
    child.start()
    child.join()
    return automl.Run(folder)


def die(folder, table, options):
    def watch(event, arguments):
        if event == "os.rename" and "linear_3.zip" in str(arguments[1]):
            os.kill(os.getpid(), 9)

    sys.addaudithook(watch)
    automl.sweep(table, out=folder, **options)


def write(folder, table, rows, options):
    options = {"max_trials": 8, "workers": 1, "quiet": True} | options
    if "horizon" not in options and "task" not in options:
        options.setdefault("embeddings", "never")  # whichever extras are installed
    if folder.name == "killed":
        run = sweep_until_killed(folder / "run", table, options)
    else:
        run = automl.sweep(table, out=folder / "run", **options)
    rows.to_csv(folder / "rows.csv", index=False)
    if "stacked_ensemble" in set(run.leaderboard["model"]):
        export_model(run, folder / "stacked.automl", model="stacked_ensemble", refit=True)
    elif "weighted_vote" in set(run.leaderboard["model"]):  # it has a member of every family
        export_model(run, folder / "every-family.automl", model="weighted_vote", refit=True)
    for model in folder.rglob("*.automl"):
        scored = automl.load(model, trust=True).predict_table(folder / "rows.csv")
        scored.to_csv(folder / f"{model.stem}.csv", index=False)
    # Leave out what names this machine, and what is no part of the format.
    journal = run.folder.journal.path
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    for record in records:
        for each in record.get("records", [record]):
            each["worker"] = ""
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))
    for extra in (run.folder.report_file, run.folder.out_of_fold_file, run.path / ".lock"):
        extra.unlink(missing_ok=True)


def write_runs(jobs, anew=False):
    for name, *job in jobs:
        folder = FIXTURES / f"format-{FORMAT_VERSION}" / name
        if lacks(name):
            print(f"Skipped {name}, which needs {' and '.join(lacks(name))}.")
        elif anew or not folder.exists():
            with tempfile.TemporaryDirectory() as scratch:
                write(Path(scratch, name), *job)
                shutil.rmtree(folder, ignore_errors=True)
                shutil.copytree(Path(scratch, name), folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unreleased", action="store_true")
    parser.add_argument("--schema-only", action="store_true")
    given, current = parser.parse_args(), schema()
    if not given.unreleased and (
        changed := unversioned_changes(json.loads(SCHEMA.read_text()), current)
    ):
        sys.exit(f"Give these tags a new version first: {', '.join(changed)}.")
    SCHEMA.write_text(json.dumps(current, indent=1, sort_keys=True) + "\n")
    if not given.schema_only:
        write_runs(jobs(), given.unreleased)
