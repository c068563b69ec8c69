"""Runs a system on a case and keeps the outcome, so that an interrupted comparison resumes."""

import dataclasses
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.environments import python_of
from benchmarks.losses import loss_of
from benchmarks.suite import METRICS, Case
from benchmarks.systems import Entrant
from benchmarks.systems.job import Job

PROJECT = Path(__file__).parent.parent


@dataclasses.dataclass(frozen=True)
class Run:
    cache: Path
    case: Case
    entrant: Entrant

    @property
    def folder(self) -> Path:
        return case_folder(self.cache, self.case) / str(self.entrant)

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def done(self) -> bool:
        return (self.folder / "figures.json").exists()

    def figures(self) -> dict[str, Any]:
        return json.loads((self.folder / "figures.json").read_text())

    def predictions(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "predictions.parquet")

    def execute(self, budget: float | None, wrap: Sequence[str]) -> None:
        """Replace what is cached. A run that fails leaves only its log."""
        python = python_of(self.entrant.system.environment, self.cache / "environments")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch, self.log.open("w") as log:
            job = self.prepare(Path(scratch), python, budget)
            command = [*wrap, sys.executable, "-m", "benchmarks.timed_run", scratch]
            if subprocess.run(command, cwd=PROJECT, stdout=log, stderr=log).returncode:
                return
            try:
                loss_of(self.case, pd.read_parquet(job.predictions))
            except (KeyError, ValueError) as error:
                print(f"The predictions cannot be scored: {error!r}", file=log)
                return
            shutil.copy(job.predictions, self.folder)
            partial = self.folder / "figures.partial"
            partial.write_text(json.dumps(json.loads(job.figures.read_text()) | {"budget": budget}))
            partial.replace(self.folder / "figures.json")

    def prepare(self, folder: Path, python: str, budget: float | None) -> Job:
        data, system = self.case.data, self.entrant.system
        job = Job(
            folder=folder,
            python=python,
            adapter=system.adapter,
            preset=system.preset,
            budget=budget,
            kind=data.kind,
            metric=METRICS[data.kind],
            target=data.target,
            horizon=data.horizon,
            freq=data.freq,
            season=data.season,
            covariates=data.covariates,
        )
        job.write()
        # A copy keeps the project off the import path, where `datasets` would pass for the library.
        shutil.copytree(PROJECT / "benchmarks/systems", folder / "systems", dirs_exist_ok=True)
        train, test = self.case.tables
        train.to_parquet(job.train, index=False)
        test.drop(columns=data.target).to_parquet(job.rows, index=False)
        return job


def case_folder(cache: Path, case: Case) -> Path:
    return cache / "results" / f"{case.data.name}-{case.data.fingerprint}" / f"window-{case.window}"
