"""The story of a sweep: read, plan, search, ensemble, save, report."""

import importlib
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from automl.errors import AutoMLError, SearchError, StorageError, untrusted
from automl.execution.cross_validate import Outcome, thread_pools
from automl.execution.engine import Engine
from automl.execution.refit import refit_members
from automl.io.read import read_table
from automl.io.write import check_output, write_table
from automl.leaderboard.ranking import ENSEMBLE, Entry, flat
from automl.leaderboard.selection import Choice
from automl.model.base import Model
from automl.model.ensemble import Vote
from automl.model.file import load_model, save_model
from automl.runtime import Clock, ignoring_warnings, limited_threads, on_interrupt
from automl.search.candidates import Pool
from automl.search.events import Progress
from automl.search.loop import Reason, SearchLoop
from automl.search.scheduler import Planner
from automl.search.space import Space, load_space, names_estimators
from automl.settings import SearchOptions, Settings
from automl.storage.archive import DamagedError
from automl.storage.assembly import assemble, custom_metrics, gather_vote
from automl.storage.folder import RunFolder
from automl.storage.journal import Verdict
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


def sweep(
    data: Any, target: str | None = None, *, config: Path | str | None = None, **options: Any
) -> Run:
    """Search for the best model of `target` in `data`: a path, URL, frame or sample's name.

    The options are those of `automl sweep --help`, with underscores; they win over `config`.
    """
    started = time.monotonic()
    named = {} if target is None else {"target": target}
    return start_sweep(data, Settings.with_config(options | named, config), started)


def resume(run: Path | str, *, trust: bool = False, **options: Any) -> Run:
    """Go on with a stopped or finished run. `time_budget` and `max_trials` are added to it."""
    return resume_sweep(run, options, trust, time.monotonic())


def start_sweep(data: Any, settings: Settings, started: float, print_findings: bool = True) -> Run:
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
            return _Sweep(job, space, engine, folder, started).run(print_findings)


def resume_sweep(run: Path | str, options: dict[str, Any], trust: bool, started: float) -> Run:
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
            return _Sweep(job, space, engine, folder, started).run()


@dataclass
class _Saved:
    """The model that a resumed run holds, with its summary and its leaderboard row."""

    model: Model
    verdict: Verdict
    entry: Entry


class _Sweep:
    def __init__(
        self, job: Job, space: Space, engine: Engine, folder: RunFolder, started: float
    ) -> None:
        self.job, self.task, self.settings = job, job.task, job.settings
        self.space, self.engine, self.folder = space, engine, folder
        self.layout = layout = engine.layout
        self.clock = Clock(started, self.settings.budget)
        self.progress = Progress(self.clock, self.task.metric, self.settings.quiet)
        self.planner = Planner(
            space, self.task, self.settings, self.clock, layout.workers, layout.threads
        )
        self.pool = Pool(self.task, folder, self.settings.max_latency_ms)
        self.loop = SearchLoop(self.planner, self.pool, self.settings, self.clock)
        for entry in self.pool.entries:
            self.progress.count(entry)
        self.trust = names_estimators(self.settings)
        self.saved: _Saved | None = None

    def run(self, print_findings: bool = True) -> Run:
        with (
            self.progress,
            on_interrupt(self.loop.interrupt),
            ignoring_warnings(),
            limited_threads(thread_pools(), self.layout.threads),
        ):
            self._announce(print_findings)
            self._open_saved_model()
            try:
                return self._finish(self._search())
            except StorageError as error:
                self.folder.require_in_place()
                if not self.pool.entries:
                    raise
                advice = f"Finished trials are kept: `automl resume {self.folder.path}` goes on."
                raise StorageError(f"{error} {advice}") from error

    def _search(self) -> Reason:
        self.engine.start(self.loop.dispatch)
        reason = self.loop.run(self.progress, self._checkpoint)
        self.engine.stop()
        if reason in ("time", "interrupt"):
            for entry in self.loop.dispatch.abandoned():
                self.pool.add(Outcome(entry))
                self.planner.record(entry)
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
        card, verdict = model.card, self.folder.journal.verdict() or Verdict("", [])
        entry = next((each for each in verdict.entries if each.model == card.name), None)
        if entry is None or entry.score != card.score:
            # The sweep was killed between writing the model and its summary.
            weights = {member.name: member.weight for member in model.vote.members}
            entry = Entry(card.name, ENSEMBLE, fold_scores=[card.score], members=weights)
            verdict = Verdict(card.name, [entry], chosen_from=len(self.pool.entries))
        self.saved = _Saved(model, verdict, entry)

    def _choose(self) -> tuple[Verdict, Choice, Vote]:
        """The best model of the trials so far, without any whose file proves to be damaged."""
        while self.pool.candidates:
            ensembles, choice = self.pool.ensembler().all_choices()
            try:
                vote = gather_vote(self.folder, choice, self.trust)
            except DamagedError as error:
                self.folder.require_in_place()
                self.progress.warn(str(error))
                for name in self.folder.damaged.keys() & self.pool.predictions.keys():
                    self.pool.discard(name)
                continue
            entries = {each.entry.model: each.entry for each in [*ensembles, choice]}
            verdict = Verdict(choice.entry.model, list(entries.values()))
            verdict.chosen_from = len(self.pool.entries)
            return verdict, choice, vote
        raise StorageError(f"No trial in {self.folder.trials_folder} can be read.")

    def _better_than(self, entry: Entry) -> _Saved | None:
        """The saved model, unless `entry` should replace it."""
        if self.saved is None:
            return None
        limit = self.settings.max_latency_ms or float("inf")
        old, new = (
            (each.predict_ms > limit, self.task.metric.loss(each.score))
            for each in (self.saved.entry, entry)
        )
        return self.saved if old < new else None

    def _checkpoint(self) -> None:
        # A checkpoint is not fitted again on the newest rows, so it replaces no model that was.
        if not (self.saved and self.saved.verdict.stopped and self.task.refits):
            verdict, choice, vote = self._choose()
            if not self._better_than(choice.entry):
                model = assemble(self.task, self.settings, choice, vote)
                self._save(model, verdict)
                if self.saved:
                    self.saved = _Saved(model, verdict, choice.entry)
                    self.pool.spared = set(self.pool.predictions)
        # Now, while trials are running, and not in the last second.
        with suppress(Exception):
            importlib.import_module("automl.report.sweep")

    def _finish(self, reason: Reason) -> Run:
        if not self.planner.has_model:
            self._explain_lack_of_model()
        verdict, choice, vote = self._choose()
        kept = self._better_than(choice.entry)
        verdict.stopped = _STOPPED[reason]
        verdict.entries += self.planner.skipped(f"{verdict.stopped} before its turn")
        verdict.notes = self.engine.summary()
        verdict.notes += self.loop.advice(reason, kept.entry if kept else choice.entry)
        if kept:
            model = self._keep(kept, verdict, choice.entry)
        else:
            self._refit(vote, verdict)
            model = assemble(self.task, self.settings, choice, vote)
        verdict.notes += filter(None, [model.privacy_note()])
        if self.task.held_out is not None:
            rows, reading = self.task.held_out, self.settings.reading()
            try:
                verdict.test_scores = model.evaluate(rows, **reading)
                verdict.baseline_test_scores = model.baseline_scores(rows, **reading)
            except AutoMLError as error:
                verdict.notes.append(f"The test rows could not be scored: {error}")
        run = self._save(model, verdict, replace=not kept)
        if kept:
            try:
                choice = run.choice(self.job)
            except StorageError:
                return run  # its trials are lost, so its predictions and page stay as they are
        write_table([self.task.validation_table(choice.scored)], self.folder.out_of_fold_file)
        self._report(run, choice, verdict)
        return run

    def _report(self, run: Run, choice: Choice, verdict: Verdict) -> None:
        """The model is saved by now, so no fault in the page may cost the sweep."""
        try:
            from automl.report.sweep import write_sweep_report

            write_sweep_report(run, self.job, choice, self.clock.left() - EXIT_SECONDS)
        except Exception as error:
            verdict.notes.append(
                f"The report was not written ({type(error).__name__}: {error}). "
                "`automl report` tries again."
            )
            self.folder.journal.add_verdict(verdict)

    def _explain_lack_of_model(self) -> None:
        references = {name for name, each in self.space.families.items() if each.always}
        if references == self.space.families.keys() and self.pool.candidates:
            return
        failures = [entry for entry in self.pool.entries if entry.status == "failed"]
        if failures:
            cause = f"All trials failed. The first, {failures[0].model}: {failures[0].note}"
        else:
            notes = [f"{entry.family}: {entry.note}" for entry in self.planner.skipped("no time")]
            cause = f"No family could be tried. {'; '.join(notes)}"
        raise SearchError(cause)

    def _keep(self, saved: _Saved, verdict: Verdict, new: Entry) -> Model:
        """Make `verdict` describe the saved model instead of the new one."""
        old, metric = saved.entry, self.task.metric.name
        verdict.entries = [entry for entry in verdict.entries if entry.model != old.model] + [old]
        verdict.selected, verdict.chosen_from = old.model, saved.verdict.chosen_from
        verdict.notes.append(
            f"The model saved earlier is kept: its {metric} is {old.score:.5g}, "
            f"and that of this search's best is {new.score:.5g}."
        )
        if self.task.refits and not saved.verdict.stopped:
            self._refit(saved.model.vote, verdict)
            save_model(saved.model, self.folder.model_file)
        return saved.model

    def _refit(self, vote: Vote, verdict: Verdict) -> None:
        if self.task.refits:
            families = {name: each.family for name, each in self.space.families.items()}
            seconds = self.clock.left() - self.loop.time_to_save() * 0.7
            if stale := refit_members(
                self.task, vote.members, families, self.layout.cores, seconds
            ):
                verdict.notes.append(
                    f"Not fitted again on the newest rows, for lack of time: {', '.join(stale)}."
                )

    def _save(self, model: Model, verdict: Verdict, replace: bool = True) -> Run:
        self.folder.require_in_place()
        if replace:
            save_model(model, self.folder.model_file)
            self.pool.release_spared()
        self.folder.journal.add_verdict(verdict)
        run = Run(self.folder.path, self.trust)
        run.model = model
        write_table([flat(run.leaderboard)], self.folder.leaderboard_file)
        return run
