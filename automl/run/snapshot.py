"""Stores what a run was given, and builds its task again from that."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from automl.data.dataset import encode, inspect
from automl.data.findings import Finding
from automl.data.snapshot import read_snapshot, write_snapshot
from automl.data.sources import describe_source
from automl.errors import StorageError, untrusted
from automl.files import atomic_path
from automl.parts import read_archive, write_archive
from automl.run.assembly import plain_settings
from automl.run.folder import RunFolder, RunInfo
from automl.settings.sweep import Settings, read_toml
from automl.tasks.base import Plan, Task
from automl.tasks.planning import plan_task, task_of
from automl.tasks.tabular import Tabular


@dataclass
class Job:
    """A table, what to do with it, and the task that follows from the two."""

    table: pd.DataFrame
    settings: Settings
    task: Task


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
    """`changes` replace stored settings. `trust` lets a stored metric's name be imported."""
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
        task.findings = [
            Finding(**each) for each in json.loads(folder.guardrails_file.read_bytes())
        ]
    return Job(table, settings, task)


def store_plan(folder: RunFolder, task: Task) -> None:
    with atomic_path(folder.plan_file) as partial:
        write_archive(partial, {"plan": task.to_plan()})


def _task_of_format_1(folder: RunFolder, table: pd.DataFrame, settings: Settings) -> Task:
    """Format 1 stored no plan. Its folds were shuffled, and only its model holds the encoding."""
    keys = ["model.layout"] if settings.horizon else ["model.encoder", "model.target"]
    stored = (
        [*read_archive(folder.model_file, *keys).values()] if folder.model_file.exists() else []
    )
    if settings.horizon:
        return plan_task(table, settings, Plan(stored[0], [], "") if stored else None)
    options = settings.model_copy(update={"split": "random", "test": None})
    seen = inspect(table, options, known=stored[0].schema.columns if stored else ())
    if stored:
        seen = replace(seen, encoder=stored[0], target=stored[1] or seen.target)
    return task_of(encode(table, options, replace(seen, test=settings.test)), settings)


def _fits_its_trials(folder: RunFolder, task: Task, trust: bool) -> bool:
    """Whether the last trial scores as recorded and, if no model gave the encoder, predicts so."""
    trials, predictions = folder.kept(folder.journal.trials(), task)
    if not trials:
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
