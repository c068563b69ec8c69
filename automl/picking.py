"""Makes a model of any leaderboard row, whether the run has finished, is going on or was killed."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from automl.data.snapshot import read_snapshot
from automl.errors import SettingsError, StorageError, untrusted
from automl.leaderboard.ensembles import Choice, Ensembler
from automl.leaderboard.entry import ENSEMBLE, Entry
from automl.model.base import Model
from automl.model.soundness import check_parts
from automl.model.vote import Member, Vote
from automl.parts import DamagedError, damaged
from automl.phrases import did_you_mean
from automl.run.assembly import assemble, gather_vote
from automl.run.results import Run
from automl.run.snapshot import Job, restore_job
from automl.search.refit import for_each_member, on_all_rows, on_folds
from automl.search.space import built_in_space, load_space, names_estimators
from automl.settings.reading import ReadOptions

CONVERTIBLE = "onnx_ensemble"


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
        return self.folder.journal.is_finished()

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

        kept, predictions = self.folder.kept(self.folder.journal.trials(), self.job.task)
        built_in = built_in_space(type(self.job.task)).families
        converting: dict[str, bool] = {}
        for entry in kept:
            if entry.family in built_in and entry.family not in converting:
                with suppress(DamagedError):
                    predictors = self.folder.trial_predictors(entry.model, False)
                    converting[entry.family] = all(map(converts, predictors))
        sound = [entry for entry in kept if entry.model not in self.folder.damaged]
        trials = [entry for entry in sound if converting.get(entry.family)]
        if not any(entry.number for entry in trials):
            return None
        ensembler = Ensembler(self.job.task, trials, predictions, self.job.settings.max_latency_ms)
        choice = ensembler.greedy()
        choice.entry.model = CONVERTIBLE
        return choice

    def _gather(self, name: str | None) -> tuple[Choice, Vote]:
        while True:
            trials, unreadable = self.folder.journal.trials(), len(self.folder.damaged)
            try:
                return self._gather_from(trials, name)
            except StorageError:
                # A file may prove damaged, or a running sweep may have deleted it just now.
                if len(self.folder.damaged) == unreadable:
                    raise

    def _gather_from(self, trials: list[Entry], name: str | None) -> tuple[Choice, Vote]:
        task = self.job.task
        kept, predictions = self.folder.kept(trials, task)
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
        [(member, scored, predictions)] = for_each_member(
            partial(on_folds, task, family), [member], 1
        )
        choice = Ensembler(task, [scored], {scored.model: predictions}).single(scored.model)
        return choice, Vote("mean", [member])
