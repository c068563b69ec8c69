"""Makes a model of any leaderboard row, whether the run has finished, is going on or was killed."""

import threading
from functools import cached_property
from pathlib import Path

import pandas as pd

from automl.data.snapshot import read_snapshot
from automl.errors import SettingsError, StorageError, untrusted
from automl.leaderboard.ensembles import Choice, Ensembler
from automl.leaderboard.entry import ENSEMBLE, Entry
from automl.model.base import Model
from automl.model.soundness import check_parts
from automl.model.vote import Member, Vote
from automl.parts import damaged
from automl.phrases import did_you_mean
from automl.run.assembly import assemble, gather_vote
from automl.run.results import Run
from automl.run.snapshot import Job, restore_job
from automl.search.refit import on_all_rows, on_folds
from automl.search.space import built_in_space, load_space, names_estimators
from automl.settings.reading import ReadOptions

CONVERTIBLE = "onnx_ensemble"
_ATTEMPTS = 3


class Picker:
    def __init__(self, path: Path, trust: bool, workers: int | None) -> None:
        self.run, self.trust, self.workers = Run(path, trust), trust, workers
        self.folder = self.run.folder

    @cached_property
    def job(self) -> Job:
        return restore_job(self.folder, {}, self.trust)

    @property
    def table(self) -> pd.DataFrame:
        """The sweep's rows. Unlike `job`, this needs no custom metric to be at hand."""
        return read_snapshot(self.folder.data_file)

    @property
    def reading(self) -> ReadOptions:
        settings = self.run.info.settings
        return ReadOptions.of({k: v for k, v in settings.items() if k in ReadOptions.model_fields})

    @cached_property
    def finished(self) -> bool:
        """Whether the saved model is the last word on every trial in the journal."""
        if not self.run.verdict.stopped:
            return False
        last_record = self.folder.journal.path.read_bytes().splitlines()[-1]
        return last_record.startswith(b'{"event": "saved"')

    def model(self, name: str | None, refit: bool = False) -> Model:
        """The row `name`, or the winner. `refit` fits each member once, on all rows."""
        if self.finished and name in (None, self.run.verdict.selected):
            model = self.run.model
        else:
            choice, vote = self._gather(name)
            model = assemble(self.job.task, self.job.settings, choice, vote)
            refit = refit or self.job.task.refits
        if refit:
            model.vote.members = on_all_rows(self.job.task, model.vote.members, self.workers)
        return model

    def convertible(self) -> Choice | None:
        """The greedy ensemble of the trials that ONNX can express, if there are any."""
        from automl.export.onnx.members import converts

        kept, predictions = self.folder.kept(self.folder.journal.trials())
        built_in = built_in_space(type(self.job.task)).families
        one_of_each = {entry.family: entry.model for entry in kept if entry.family in built_in}
        able = {
            family
            for family, trial in one_of_each.items()
            if all(map(converts, self.folder.trial_predictors(trial, False)))
        }
        trials = [entry for entry in kept if entry.family in able]
        if not any(entry.number for entry in trials):
            return None
        ensembler = Ensembler(self.job.task, trials, predictions, self.job.settings.max_latency_ms)
        choice = ensembler.greedy()
        choice.entry.model = CONVERTIBLE
        return choice

    def _gather(self, name: str | None) -> tuple[Choice, Vote]:
        # A running sweep deletes a trial's files when better trials arrive.
        for attempts_left in reversed(range(_ATTEMPTS)):
            trials = self.folder.journal.trials()
            try:
                return self._gather_from(trials, name)
            except (StorageError, FileNotFoundError):
                if not attempts_left or len(self.folder.journal.trials()) == len(trials):
                    raise
        raise AssertionError

    def _gather_from(self, trials: list[Entry], name: str | None) -> tuple[Choice, Vote]:
        task = self.job.task
        kept, predictions = self.folder.kept(trials)
        ensembler = Ensembler(task, kept, predictions, self.job.settings.max_latency_ms)
        entries = {entry.model: entry for entry in self.run.entries}
        if not kept or (name is None and not any(entry.number for entry in kept)):
            raise StorageError(f"No trial of {self.run.path} has finished yet.")
        if name is None:
            choice = ensembler.all_choices()[1]
        elif name == CONVERTIBLE:
            if (found := self.convertible()) is None:
                raise SettingsError(f"No trial of {self.run.path} can be written as ONNX.")
            choice = found
        elif name in entries and name not in predictions and entries[name].family != ENSEMBLE:
            return self._fit_again(entries[name])
        else:
            try:
                choice = ensembler.named(name)
            except SettingsError:
                hint = did_you_mean(name, entries)
                raise SettingsError(f"{name!r} is not on the leaderboard.{hint}") from None
        vote = gather_vote(self.folder, choice, self.trust)
        try:
            check_parts(vote)
        except ValueError as error:
            raise damaged(f"A trial of {self.run.path}", error) from error
        return choice, vote

    def _fit_again(self, entry: Entry) -> tuple[Choice, Vote]:
        """The run keeps the models of its better trials only."""
        if entry.status in ("failed", "skipped"):
            raise SettingsError(f"{entry.model} has no model; it is {entry.status}: {entry.note}")
        task, settings = self.job.task, self.job.settings
        families = built_in_space(type(task)).families
        if entry.family not in families:
            if names_estimators(settings) and not self.trust:
                raise untrusted(f"{entry.model} is a custom estimator, which would be run.")
            families = load_space(task, settings).families
        member = Member(entry.model, entry.family, entry.params, entry.stages, 1.0, [])
        family = families[entry.family].family
        member, scored, predictions = on_folds(task, family, member, threading.Event())
        choice = Ensembler(task, [scored], {scored.model: predictions}).single(scored.model)
        return choice, Vote("mean", [member])
