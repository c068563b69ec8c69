"""Stores a run's table, settings and plan, and builds its task again from them."""

import datetime
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl.errors import Finding, StorageError, untrusted
from automl.files import atomic_path
from automl.io.formats import from_arrow
from automl.io.sources import describe_source
from automl.schema.cells import NUMBER_TYPES, is_long_integer, is_missing, is_text, plain
from automl.schema.locale import add_hints, hints
from automl.settings import Settings, read_toml
from automl.storage.archive import read_archive, write_archive
from automl.storage.assembly import plain_settings
from automl.storage.folder import RunFolder, RunInfo
from automl.tasks import Plan, Task
from automl.tasks.dataset import encode, inspect
from automl.tasks.planning import plan_task, task_of
from automl.tasks.tabular import HOLDOUT_FROM_ROWS, Tabular, shuffled_folds

_KEY = b"automl"
# A column of Python objects may mix types, so each cell is stored as text behind a letter.
_REVIVERS: dict[str, Callable[[str], Any]] = {
    "s": str,
    "b": lambda text: text == "True",
    "i": int,
    "f": float,
    "t": pd.Timestamp,
}


@dataclass
class Job:
    """A sweep's table and settings, and the task that follows from them."""

    table: pd.DataFrame
    settings: Settings
    task: Task


def store_job(folder: RunFolder, job: Job, source: Any) -> None:
    task, settings = job.task, plain_settings(job.settings)
    if isinstance(settings.get("space"), Path):
        settings["space"] = read_toml(settings["space"])
    write_snapshot(job.table, folder.data_file)
    if job.settings.test is not None and task.held_out is not None:
        write_snapshot(task.held_out, folder.test_file)
    store_plan(folder, task)
    folder.write_json(folder.guardrails_file, [vars(finding) for finding in task.findings])
    info = RunInfo(
        describe_source(source),
        settings,
        task.name,
        task.metric.name,
        task.metric.greater_is_better,
        task.validation,
        task.describe(),
        _fingerprint(folder.data_file),
    )
    # Last, since it is what makes the folder a run.
    folder.save_info(info)


def restore_job(folder: RunFolder, changes: dict[str, Any], trust: bool = False) -> Job:
    """A run's job, with `changes` to its settings. `trust` lets a stored metric be imported."""
    info = folder.info()
    if not folder.data_file.is_file() or _fingerprint(folder.data_file) != info.fingerprint:
        raise StorageError(f"{folder.data_file} is missing or has changed since the run began.")
    if ":" in str(info.settings.get("metric")) and "metric" not in changes and not trust:
        raise untrusted(f"This run would import and call its metric, {info.settings['metric']}.")
    test = {"test": read_snapshot(folder.test_file)} if folder.test_file.exists() else {}
    settings = Settings.of(info.settings | test | changes)
    table = read_snapshot(folder.data_file)
    if folder.plan_file.exists():
        plan = read_archive(folder.plan_file, "plan")["plan"]
        task = plan_task(table, settings, plan)
        same = task.to_plan().digest == plan.digest
    else:
        task = _task_of_format_1(folder, table, settings)
        same = _fits_its_trials(folder, task, trust)
    if not same:
        raise StorageError(
            f"The data of {folder.path} is not encoded here as it was for its trials, so they "
            "cannot be used again. Its model still works; for more, start a new sweep."
        )
    with suppress(OSError, ValueError, TypeError):
        findings = json.loads(folder.guardrails_file.read_bytes())
        task.findings = [Finding(**each) for each in findings]
    return Job(table, settings, task)


def store_plan(folder: RunFolder, task: Task) -> None:
    with atomic_path(folder.plan_file) as partial:
        write_archive(partial, {"plan": task.to_plan()})


def _task_of_format_1(folder: RunFolder, table: pd.DataFrame, settings: Settings) -> Task:
    """The task of a run without a plan: its folds were shuffled, and its model has the encoder."""
    keys = ["model.layout"] if settings.horizon else ["model.encoder", "model.target"]
    keys += ["model.design"] * (settings.task == "clustering")
    file = folder.model_file
    stored = [*read_archive(file, *keys).values()] if file.exists() else []
    if settings.horizon:
        return plan_task(table, settings, Plan(stored[0], [], "") if stored else None)
    options = settings.model_copy(update={"split": "random", "test": None})
    seen = inspect(table, options, known=stored[0].schema.columns if stored else ())
    if stored:
        seen = replace(seen, encoder=stored[0], target=stored[1] or seen.target)
    else:
        seen = replace(seen, encoder=seen.encoder.without_label_parts())
    dataset = encode(table, options, replace(seen, test=settings.test))
    if settings.time_column and not settings.folds and len(dataset.y) < HOLDOUT_FROM_ROWS:
        # It had as many forward folds as shuffled ones.
        settings = settings.model_copy(update={"folds": shuffled_folds(len(dataset.y))})
    return task_of(dataset, settings, stored[2:])


def _fits_its_trials(folder: RunFolder, task: Task, trust: bool) -> bool:
    """Whether the last trial scores as recorded and, if no model gave the encoder, predicts so."""
    trials, predictions = folder.kept(folder.journal.trials(), task)
    if not (trials and task.blends):
        return True
    predicted = predictions[(trial := trials[-1]).model]
    if isinstance(task, Tabular) and not folder.model_file.exists():
        predictors = folder.trial_predictors(trial.model, trust)
        points = task.left_out_by(len(predictors)) == len(predictors) - 1
        with suppress(Exception):
            again = predictors[-1].predict(task.dataset.features.take(task.scored_rows[points]))
            # Early stopping may have scored another stage than the stored one.
            return bool(np.abs(again - predicted[points]).mean() <= 0.2 * predicted.std() + 1e-6)
        return False
    return bool(np.isclose(task.surrogate().total(predicted), trial.loss, rtol=1e-3))


def write_snapshot(table: pd.DataFrame, path: Path) -> None:
    import pyarrow.parquet as pq

    arrays, tagged, categorical = {}, [], []
    for name, cells in table.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            categorical.append(name)
        cells = plain(cells)
        if cells.dtype.kind in "fiubmM" or is_text(cells):
            arrays[name] = pa.array(cells)
        elif pd.api.types.infer_dtype(cells) == "string":
            arrays[name] = pa.array(cells, pa.large_string(), from_pandas=True)
        else:
            tagged.append(name)
            arrays[name] = pa.array(map(_tagged, cells), pa.large_string(), size=len(cells))
    about = {"tagged": tagged, "categorical": categorical, "hints": hints(table)}
    stored = pa.table(arrays, metadata={_KEY: json.dumps(about)})
    text = [field.name for field in stored.schema if pa.types.is_large_string(field.type)]
    with atomic_path(path) as partial:
        pq.write_table(stored, partial, use_dictionary=text, write_statistics=False)


def read_snapshot(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            about = json.loads(file.schema_arrow.metadata[_KEY])
            table = from_arrow(file.read())
    except (OSError, pa.ArrowException, KeyError, TypeError) as error:
        raise StorageError(f"The data snapshot {path} is missing or damaged.") from error
    for name in about["tagged"]:
        cells = [_REVIVERS[c[0]](c[1:]) if isinstance(c, str) else None for c in table[name]]
        table[name] = pd.Series(cells, dtype=object)
    for name in about["categorical"]:
        table[name] = table[name].astype("category")
    add_hints(table, **about["hints"])
    return table


def _tagged(cell: Any) -> str | None:
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return f"b{cell}"
    if isinstance(cell, int | np.integer) or is_long_integer(cell):
        return f"i{int(cell)}"
    if isinstance(cell, NUMBER_TYPES):
        return f"f{float(cell)!r}"
    return f"t{cell.isoformat()}" if isinstance(cell, datetime.datetime) else f"s{cell}"


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
