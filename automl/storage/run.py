"""The `Run` object that `automl.sweep` returns."""

import html
import json
import os
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from automl.errors import StorageError
from automl.leaderboard import ranking
from automl.leaderboard.ranking import TrialRecord
from automl.model.base import Model
from automl.model.file import load_model
from automl.storage.folder import RunFolder
from automl.storage.journal import RunSummary

if TYPE_CHECKING:
    import optuna

    from automl.leaderboard.selection import CandidateModel
    from automl.storage.snapshot import Job


class Run(os.PathLike[str]):
    """A sweep's results, read from its run folder, whether it finished, is running or was killed.

    Parameters
    ----------
    path : str or Path
        The run folder.
    trust : bool, default=False
        Allow custom estimators and metrics, which can run code that the run chooses.

    Examples
    --------
    >>> run = automl.Run("automl-runs/churn")
    >>> run.leaderboard.head()
    >>> run.model.predict("new.csv")
    """

    def __init__(self, path: Path | str, trust: bool = False) -> None:
        self.folder = RunFolder.open(path)
        self.path, self.info, self.trust = self.folder.path, self.folder.info(), trust

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def report(self) -> Path:
        """Path : The run's HTML report."""
        return self.folder.report_file

    @property
    def summary(self) -> RunSummary:
        """RunSummary : Which model was saved, and why the search stopped."""
        return self.folder.journal.summary() or RunSummary("", [])

    @property
    def records(self) -> list[TrialRecord]:
        """list of TrialRecord : Every trial, ensemble and skipped family."""
        trials = self.folder.journal.trials()
        return list({record.model: record for record in trials + self.summary.records}.values())

    @property
    def leaderboard(self) -> pd.DataFrame:
        """DataFrame : One row for each model, best first."""
        greater_is_better = self.info.greater_is_better
        return ranking.leaderboard_table(self.records, greater_is_better, self.summary.selected)

    @property
    def by_family(self) -> pd.DataFrame:
        """DataFrame : Each family's best row; `tied_with_leader` marks statistical ties."""
        return ranking.by_family(self.leaderboard)

    @property
    def study(self) -> optuna.Study:
        """optuna.Study : The trials, for example for `optuna.visualization.plot_slice`."""
        from automl.search.sampler import study_of

        began = datetime.fromtimestamp(self.folder.info_file.stat().st_mtime)
        return study_of(self.records, self.info.greater_is_better, began)

    @cached_property
    def model(self) -> Model:
        """Model : The saved model, loaded on first use."""
        return load_model(self.path, self.trust)

    @property
    def test_scores(self) -> dict[str, float]:
        """dict : The saved model's scores on `test` or `test_fraction`; empty without either."""
        return self.summary.test_scores

    @property
    def baseline_test_scores(self) -> dict[str, float]:
        """dict : The baseline's scores on the same rows."""
        return self.summary.baseline_test_scores

    @property
    def guardrails(self) -> list[dict[str, Any]]:
        """list of dict : The warnings about the data, each with a `check` and a `message`."""
        return json.loads(self.folder.guardrails_file.read_bytes())

    def out_of_fold(self, model: str | None = None) -> pd.DataFrame:
        """Return each validation row's prediction by models that did not train on it.

        Parameters
        ----------
        model : str, optional
            A name on the leaderboard; by default, the saved model.

        Returns
        -------
        DataFrame
            The predictions, beside each row's fold and actual value.

        Examples
        --------
        >>> run.out_of_fold("lightgbm_1")
        """
        from automl.storage.snapshot import restore_job  # slow to import

        job = restore_job(self.folder, {}, self.trust)
        return job.task.validation_table(self.candidate(job, model).scored)

    def candidate(self, job: Job, name: str | None = None) -> CandidateModel:
        """A leaderboard row with its validation predictions; by default, the saved model's."""
        from automl.leaderboard.selection import EnsembleSelector  # slow to import

        summary, trials = self.summary, self.folder.journal.trials()
        name = name or summary.selected
        needed = [name] if any(trial.model == name for trial in trials) else []
        if name == summary.selected:
            trials = trials[: summary.chosen_from]
            needed += [m for row in summary.records if row.model == name for m in row.members]
        kept, predictions = self.folder.kept(trials, job.task)
        for member in needed:
            if member in self.folder.damaged:
                raise StorageError(f"{name} cannot be rebuilt: {self.folder.damaged[member]}")
            if member not in predictions and name == summary.selected:
                raise StorageError(f"{name} cannot be rebuilt: {self.path} has lost {member}.")
        if not kept:
            raise StorageError(f"{self.path} keeps no finished trial.")
        selector = EnsembleSelector(job.task, kept, predictions, job.settings.max_latency_ms)
        return selector.named(name)

    def _repr_html_(self) -> str:
        """For Jupyter: what was saved, the guardrails' warnings and each family's best model."""
        info, table, summary = self.info, self.leaderboard, self.summary
        lines = [f"{self.path}: {info.task}, ranked by {info.metric} over {info.validation}."]
        if table.empty:
            return f"<p>{html.escape(lines[0])} No trial has finished yet.</p>"
        lines += [
            f"Saved {row.model}: {info.metric} {row.score:.4g}."
            for row in table[table["selected"]].itertuples()
        ]
        if info.metric in summary.test_scores:
            lines.append(f"On the test rows: {summary.test_scores[info.metric]:.4g}.")
        if info.metric in summary.baseline_test_scores:
            lines.append(f"The baseline there: {summary.baseline_test_scores[info.metric]:.4g}.")
        lines += [f"Warning ({each['check']}): {each['message']}" for each in self.guardrails]
        if self.report.exists():
            lines.append(f"Report: {self.report}")
        best = table[~table["family"].duplicated() | table["selected"]].dropna(subset="rank")
        shown = best.loc[:, :"predict_ms"]
        rows = shown.to_html(index=False, border=0, float_format="{:,.6g}".format)
        return f"<p>{'<br>'.join(map(html.escape, lines))}</p>{rows}"
