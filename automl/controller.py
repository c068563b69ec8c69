"""Runs a sweep from start to end: read, plan, search, ensemble, save, report."""

import importlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import joblib

from automl.errors import AutoMLError, SearchError, StorageError, untrusted
from automl.execution.cross_validate import thread_pools
from automl.execution.engine import Engine
from automl.execution.refit import refit_members
from automl.io.read import read_table
from automl.io.write import check_output, write_table
from automl.keywords import ResumeKeywords, SweepKeywords
from automl.leaderboard.ranking import ENSEMBLE, TrialRecord, flat
from automl.leaderboard.selection import CandidateModel
from automl.model.base import Model
from automl.model.ensemble import Ensemble, Member
from automl.model.file import load_model, save_model
from automl.runtime import Clock, ignoring_warnings, limited_threads, on_interrupt
from automl.search.candidates import Candidates
from automl.search.events import Callback, Event, Progress
from automl.search.loop import Reason, SearchLoop
from automl.search.scheduler import Scheduler
from automl.search.space import Space, load_space, names_estimators
from automl.settings import SearchOptions, Settings, with_options
from automl.storage.archive import DamagedError
from automl.storage.assembly import assemble, custom_metrics, gather_ensemble
from automl.storage.folder import RunFolder
from automl.storage.journal import RunSummary
from automl.storage.run import Run
from automl.storage.snapshot import Job, restore_job, store_job, store_plan
from automl.tasks.planning import plan_task

# For printing the summary and leaving.
EXIT_SECONDS = 0.2
_STOPPED: dict[Reason, str] = {
    "time": "the time budget ran out",
    "slow": "the remaining trials were too slow for the time budget",
    "trials": "the trial count was reached",
    "target": "the target score was reached",
    "interrupt": "the sweep was interrupted",
    "exhausted": "every configuration was tried",
    "converged": "more search had stopped helping",
}


@with_options(Settings)
def sweep(
    data: Any,
    target: str | None = None,
    *,
    config: Path | str | None = None,
    callbacks: Sequence[Callback] = (),
    **options: Unpack[SweepKeywords],
) -> Run:
    """Search for the best model of a column, and save it with a leaderboard and a report.

    Parameters
    ----------
    data : path, URL, DataFrame, array or the name of a bundled sample
        The table to learn from.
    target : str, optional
        The column to predict. Only a clustering has none.
    config : path, optional
        A TOML file of options. Keywords win over it.
    callbacks : list of functions, optional
        Each is called with every `TrialStarted`, `TrialFinished` and `EnsembleUpdated`. If one
        raises, the search stops, the best model is saved, and the error is raised again.

    Returns
    -------
    Run
        The run folder, with its `model` and `leaderboard`.

    Examples
    --------
    >>> run = automl.sweep("penguins", target="species", time_budget=20)
    >>> run.model.predict("penguins")
    """
    started = time.monotonic()
    named = {} if target is None else {"target": target}
    return start_sweep(data, Settings.with_config({**options, **named}, config), started, callbacks)


@with_options(SearchOptions)
def resume(
    run: Path | str | Run,
    *,
    trust: bool = False,
    callbacks: Sequence[Callback] = (),
    **options: Unpack[ResumeKeywords],
) -> Run:
    """Go on with a stopped or finished run. `time_budget` and `max_trials` are added to it.

    Parameters
    ----------
    run : path or Run
        The run folder.
    trust : bool, default False
        Allow the run's own metric and estimators to be imported. If they have no importable name,
        pass them again as `metric` and `space`.
    callbacks : list of functions, optional
        As for `sweep`.

    Returns
    -------
    Run
        The same run, whose model is never worse than before.

    Examples
    --------
    >>> run = automl.resume("runs/penguins", time_budget="5m")
    """
    return resume_sweep(Path(run), dict(options), trust, time.monotonic(), callbacks)


def start_sweep(
    data: Any,
    settings: Settings,
    started: float,
    callbacks: Sequence[Callback] = (),
    print_findings: bool = True,
) -> Run:
    """`print_findings` is false for a caller that reports the guardrails' findings itself."""
    RunFolder.check_free(settings.out)
    check_output(settings.out, data, settings.test, settings.space, kind="folder")
    with Engine(settings, names_estimators(settings)) as engine:
        table = read_table(data, settings)
        job = Job(table, settings, plan_task(table, settings))
        space = load_space(job.task, settings)
        engine.prepare(job.task, [each.family for each in space.families.values()])
        with RunFolder.claimed(settings.out) as folder:
            store_job(folder, job, data)
            return _Sweep(job, space, engine, folder, started).run(callbacks, print_findings)


def resume_sweep(
    run: Path | str,
    options: dict[str, Any],
    trust: bool,
    started: float,
    callbacks: Sequence[Callback] = (),
) -> Run:
    # A Python caller has to hand over again any function or estimator that has no importable name.
    again = {name: options[name] for name in ("metric", "space") if name in options}
    search = SearchOptions.of({k: v for k, v in options.items() if k not in again})
    folder = RunFolder.open(run)
    with folder.locked():
        limits = {"time_budget", "max_trials", "target_score"}
        changes = search.model_dump(include=search.model_fields_set | limits)
        if not (search.workers or search.address) and (
            was := folder.info().settings.get("workers")
        ):
            # The run may come from a bigger machine, or a cluster.
            changes["workers"] = min(was, joblib.cpu_count())
        job = restore_job(folder, changes | again, trust)
        if names_estimators(job.settings) and not (trust or "space" in again):
            raise untrusted("This run searches custom estimators, which would be imported and run.")
        folder.tidy()
        if not folder.plan_file.exists():
            store_plan(folder, job.task)
        with Engine(job.settings, names_estimators(job.settings)) as engine:
            space = load_space(job.task, job.settings)
            engine.prepare(job.task, [each.family for each in space.families.values()])
            return _Sweep(job, space, engine, folder, started).run(callbacks)


@dataclass
class _Saved:
    """The model that a resumed run holds, with its summary and its leaderboard row."""

    model: Model
    summary: RunSummary
    record: TrialRecord


class _Sweep:
    def __init__(
        self, job: Job, space: Space, engine: Engine, folder: RunFolder, started: float
    ) -> None:
        self.job, self.task, self.settings = job, job.task, job.settings
        self.space, self.engine, self.folder = space, engine, folder
        self.layout = layout = engine.layout
        self.clock = Clock(started, self.settings.budget)
        self.progress = Progress(self.clock, self.task.metric, self.settings.quiet)
        self.scheduler = Scheduler(
            space, self.task, self.settings, self.clock, layout.workers, layout.threads
        )
        self.candidates = Candidates(self.task, folder, self.settings.max_latency_ms)
        self.loop = SearchLoop(self.scheduler, self.candidates, self.settings, self.clock)
        for record in self.candidates.records:
            self.progress.count(record)
        self.trust = names_estimators(self.settings)
        self.saved: _Saved | None = None

    def run(self, callbacks: Sequence[Callback], print_findings: bool = True) -> Run:
        errors: list[Exception] = []

        def call_back(event: Event) -> None:
            try:
                for callback in callbacks if not errors else ():
                    callback(event)
            except Exception as error:
                errors.append(error)
                self.loop.interrupt()

        self.loop.listeners.append(call_back)
        with (
            self.progress,
            on_interrupt(self.loop.interrupt),
            ignoring_warnings(),
            limited_threads(thread_pools(), self.layout.threads),
        ):
            self._announce(print_findings)
            self._open_saved_model()
            try:
                run = self._finish(self._search())
            except StorageError as error:
                self.folder.require_in_place()
                if not self.candidates.records:
                    raise
                advice = f"Finished trials are kept: `automl resume {self.folder.path}` goes on."
                raise StorageError(f"{error} {advice}") from error
        if errors:
            raise errors[0]
        return run

    def _search(self) -> Reason:
        self.engine.start(self.loop.trial_queue)
        reason = self.loop.run(self.progress, self._checkpoint)
        self.engine.stop()
        if reason in ("time", "interrupt"):
            self.loop.record_abandoned()
        return reason

    def _announce(self, print_findings: bool) -> None:
        for line in self.task.describe():
            self.progress.say(line)
        for finding in self.task.findings if print_findings else ():
            self.progress.warn(f"Guardrail ({finding.check}): {finding.message}")
        for message in self.folder.damaged.values():
            self.progress.warn(message)
        self.progress.say(
            f"Ranking by {self.task.metric.name} over {self.task.validation}; "
            f"{self.layout.describe()}. Run folder: {self.folder.path}"
        )

    def _open_saved_model(self) -> None:
        if not self.folder.model_file.exists():
            return
        try:
            model = load_model(self.folder.model_file, self.trust)
        except DamagedError:
            self.progress.warn(f"{self.folder.model_file} is damaged, and will be replaced.")
            return
        model.custom_metrics = custom_metrics(self.task, self.settings)
        metadata, summary = model.metadata, self.folder.journal.summary() or RunSummary("", [])
        record = next((each for each in summary.records if each.model == metadata.name), None)
        if record is None or record.score != metadata.score:
            # The sweep was killed between writing the model and its summary.
            weights = {member.name: member.weight for member in model.ensemble.members}
            record = TrialRecord(
                metadata.name, ENSEMBLE, fold_scores=[metadata.score], members=weights
            )
            summary = RunSummary(metadata.name, [record], chosen_from=len(self.candidates.records))
        self.saved = _Saved(model, summary, record)

    def _choose(self) -> tuple[RunSummary, CandidateModel, Ensemble]:
        """The best model of the trials so far, without any whose file proves to be damaged."""
        while self.candidates.kept:
            ensembles, candidate = self.candidates.selector().all_candidates()
            try:
                ensemble = gather_ensemble(self.folder, candidate, self.trust)
            except DamagedError as error:
                self.folder.require_in_place()
                self.progress.warn(str(error))
                for name in self.folder.damaged.keys() & self.candidates.predictions.keys():
                    self.candidates.discard(name)
                continue
            records = {each.record.model: each.record for each in [*ensembles, candidate]}
            summary = RunSummary(candidate.record.model, list(records.values()))
            summary.chosen_from = len(self.candidates.records)
            return summary, candidate, ensemble
        raise StorageError(f"No trial in {self.folder.trials_folder} can be read.")

    def _better_than(self, record: TrialRecord) -> _Saved | None:
        """The saved model, unless `record` should replace it."""
        if self.saved is None:
            return None
        limit = self.settings.max_latency_ms or float("inf")
        old, new = (
            (each.predict_ms > limit, self.task.metric.loss(each.score))
            for each in (self.saved.record, record)
        )
        return self.saved if old < new else None

    def _checkpoint(self) -> None:
        # A checkpoint is not fitted again on all rows, so it replaces no model that was.
        if not (self.saved and self.saved.summary.stopped and self.task.may_refit):
            summary, candidate, ensemble = self._choose()
            if not self._better_than(candidate.record):
                model = assemble(self.task, self.settings, candidate, ensemble)
                self._save(model, summary)
                if self.saved:
                    self.saved = _Saved(model, summary, candidate.record)
                    self.candidates.spared = set(self.candidates.predictions)
        # Now, while trials are running, and not in the last second.
        with suppress(Exception):
            importlib.import_module("automl.report.sweep").preload(self.task.name)

    def _finish(self, reason: Reason) -> Run:
        if not self.scheduler.has_model:
            self._explain_lack_of_model()
        summary, candidate, ensemble = self._choose()
        kept = self._better_than(candidate.record)
        summary.stopped = _STOPPED[reason]
        summary.records += self.scheduler.skipped(f"{summary.stopped} before its turn")
        summary.notes = self.engine.summary()
        summary.notes += self.loop.advice(reason, kept.record if kept else candidate.record)
        if kept:
            model = self._keep(kept, summary, candidate.record)
        else:
            worth = {each.model for each in self.loop.worth_refitting(candidate.members)}
            self._refit([each for each in ensemble.members if each.name in worth], summary)
            model = assemble(self.task, self.settings, candidate, ensemble)
        summary.notes += filter(None, [model.privacy_note()])
        if self.task.held_out is not None:
            rows, reading = self.task.held_out, self.settings.reading()
            try:
                summary.test_scores = model.evaluate(rows, **reading)
                summary.baseline_test_scores = model.baseline_scores(rows, **reading)
            except AutoMLError as error:
                summary.notes.append(f"The test rows could not be scored: {error}")
        run = self._save(model, summary, replace=not kept)
        if kept:
            try:
                candidate = run.candidate(self.job)
            except StorageError:
                return run  # its trials are lost, so its predictions and page stay as they are
        write_table([self.task.validation_table(candidate.scored)], self.folder.out_of_fold_file)
        self._report(run, candidate, summary)
        return run

    def _report(self, run: Run, candidate: CandidateModel, summary: RunSummary) -> None:
        """The model is saved by now, so no fault in the page may cost the sweep."""
        try:
            from automl.report.sweep import write_sweep_report

            write_sweep_report(run, self.job, candidate, self.clock.left() - EXIT_SECONDS)
        except Exception as error:
            summary.notes.append(
                f"The report was not written ({type(error).__name__}: {error}). "
                "`automl report` tries again."
            )
            self.folder.journal.add_summary(summary)

    def _explain_lack_of_model(self) -> None:
        references = {name for name, each in self.space.families.items() if each.always}
        if references == self.space.families.keys() and self.candidates.kept:
            return
        failures = [record for record in self.candidates.records if record.status == "failed"]
        if failures:
            cause = f"All trials failed. The first, {failures[0].model}: {failures[0].note}"
        else:
            notes = [
                f"{record.family}: {record.note}" for record in self.scheduler.skipped("no time")
            ]
            cause = f"No family could be tried. {'; '.join(notes)}"
        raise SearchError(cause)

    def _keep(self, saved: _Saved, summary: RunSummary, new: TrialRecord) -> Model:
        """Make `summary` describe the saved model instead of the new one."""
        old, metric = saved.record, self.task.metric.name
        summary.records = [record for record in summary.records if record.model != old.model] + [
            old
        ]
        summary.selected, summary.chosen_from = old.model, saved.summary.chosen_from
        summary.notes.append(
            f"The model saved earlier is kept: its {metric} is {old.score:.5g}, "
            f"and that of this search's best is {new.score:.5g}."
        )
        if self.task.refits and not saved.summary.stopped:
            self._refit(saved.model.ensemble.members, summary)
            save_model(saved.model, self.folder.model_file)
        return saved.model

    def _refit(self, members: list[Member], summary: RunSummary) -> None:
        families = {name: each.family for name, each in self.space.families.items()}
        seconds = self.clock.left() - self.loop.time_to_save() * 0.7
        stale = refit_members(self.task, members, families, self.layout.cores, seconds)
        if stale and self.task.refits:
            summary.notes.append(
                f"Not fitted again on the newest rows, for lack of time: {', '.join(stale)}."
            )

    def _save(self, model: Model, summary: RunSummary, replace: bool = True) -> Run:
        self.folder.require_in_place()
        if replace:
            save_model(model, self.folder.model_file)
            self.candidates.release_spared()
        self.folder.journal.add_summary(summary)
        run = Run(self.folder.path, self.trust)
        run.model = model
        write_table([flat(run.leaderboard)], self.folder.leaderboard_file)
        return run
