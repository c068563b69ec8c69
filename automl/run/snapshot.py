"""Stores what a run was given, and builds its task again from that."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from automl.data.snapshot import read_snapshot, write_snapshot
from automl.data.sources import describe_source
from automl.errors import StorageError, untrusted
from automl.run.assembly import plain_settings
from automl.run.folder import RunFolder, RunInfo
from automl.settings.sweep import Settings, read_toml
from automl.tasks.base import Task
from automl.tasks.planning import plan_task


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
    return Job(table, settings, plan_task(table, settings))
