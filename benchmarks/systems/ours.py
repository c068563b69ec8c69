"""automl-sweeper, through its command and `automl.load`."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .job import Job

COMMAND = str(Path(sys.executable).with_name("automl"))
TASKS = {
    "binary": "classification",
    "multiclass": "classification",
    "regression": "regression",
    "forecast": "forecasting",
}


def fit(job: Job) -> None:
    options = {
        "target": job.target,
        "task": TASKS[job.kind],
        "metric": job.metric,
        "time-budget": job.budget,
        "out": job.model,
    }
    if job.kind == "forecast":
        options |= {"time-column": "time", "id-columns": "id", "horizon": job.horizon}
    else:
        options["split"] = "random"  # as the test rows are
    if job.covariates:
        options["known-columns"] = ",".join(job.covariates)
    flags = [f"--{name}={value}" for name, value in options.items()]
    os.execv(COMMAND, [COMMAND, "sweep", str(job.train), *flags])


def load(job: Job) -> Callable[[Any], Any]:
    import numpy as np

    import automl

    model = automl.load(job.model / "model.automl")
    if job.kind == "forecast":
        return lambda rows: model.predict(rows) if job.covariates else model.predict()
    if job.kind == "regression":
        return lambda rows: {"prediction": np.asarray(model.predict(rows))}
    return lambda rows: dict(
        zip(model.classes_, np.asarray(model.predict_proba(rows)).T, strict=True)
    )


def intervals(job: Job, rows: Any) -> Any:
    import automl

    return automl.load(job.model).predict_table(rows)[["lower", "upper"]]


def describe(job: Job) -> dict[str, object]:
    import automl

    leaderboard = subprocess.check_output([COMMAND, "leaderboard", job.model, "--format=json"])
    (selected,) = (row for row in json.loads(leaderboard) if row["selected"])
    commit = subprocess.run(
        ["git", "describe", "--always", "--dirty"],
        cwd=Path(automl.__file__).parent,
        capture_output=True,
        text=True,
    ).stdout
    return {
        "version": f"{version('automl-sweeper')} {commit}".strip(),
        "model_bytes": (job.model / "model.automl").stat().st_size,
        "reported_score": selected["score"],
    }
