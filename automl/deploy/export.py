"""Exports any leaderboard row of a run, whether that has finished, is going on or was killed."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack

from automl.deploy.mlflow import log_run, write_pyfunc
from automl.errors import (
    SettingsError,
    StorageError,
    did_you_mean,
    listing,
    require_extra,
    untrusted,
)
from automl.execution.refit import for_each_member, on_all_rows, on_folds
from automl.io.read import read_table
from automl.io.write import check_output
from automl.keywords import ExportKeywords
from automl.leaderboard.ranking import ENSEMBLE, TrialRecord
from automl.leaderboard.selection import CandidateModel, EnsembleSelector
from automl.model.base import Model
from automl.model.ensemble import Ensemble, Member
from automl.model.file import check_components, load_model
from automl.search.space import built_in_space, load_space, names_estimators
from automl.settings import ExportOptions, ReadOptions, with_options
from automl.storage.archive import DamagedError, damaged
from automl.storage.assembly import assemble, gather_ensemble
from automl.storage.run import Run
from automl.storage.snapshot import Job, read_snapshot, restore_job

_EXTRAS = {"onnx": ("onnx", "onnxruntime"), "mlflow": ("mlflow",)}
_CONVERTIBLE = "onnx_ensemble"  # the name of the best ensemble that ONNX can express


@with_options(ExportOptions)
def export_model(
    source: Any,
    out: Path | str | None = None,
    *,
    trust: bool = False,
    **options: Unpack[ExportKeywords],
) -> list[str]:
    """Write a model as an automl file, an ONNX graph or an MLflow model.

    Parameters
    ----------
    source : Run, str or Path
        A run, its folder or a model file.
    out : str or Path, optional
        The file to write; for MLflow, a new folder.
    trust : bool, default=False
        Allow custom estimators and metrics, which can run code that the source chooses.

    Returns
    -------
    list of str
        Lines that say what was written.

    Examples
    --------
    >>> automl.export_model(run, "churn.onnx", refit=True)
    """
    return _Export(Path(source), ExportOptions.of(options | {"out": out}), trust).write()


@dataclass
class _Export:
    source: Path
    options: ExportOptions
    trust: bool

    @cached_property
    def run(self) -> Run:
        return Run(self.source, self.trust)

    @cached_property
    def job(self) -> Job:
        return restore_job(self.run.folder, {}, self.trust)

    def write(self) -> list[str]:
        options, out, form = self.options, self.options.out, self.options.chosen_format
        if form in _EXTRAS:
            require_extra(form, f"--format {form}", *_EXTRAS[form])
        if form == "mlflow" and out and out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise StorageError(f"{out} already exists. Give --out a new or empty folder.")
        check_output(out, self.source, options.data, kind="folder" if form == "mlflow" else "model")
        model, notes = self._run_model() if self.source.is_dir() else (self._file_model(), [])
        if out is not None:
            if form == "onnx":
                notes += self._write_onnx(model, out)
            elif form == "mlflow":
                write_pyfunc(model, out)
            else:
                model.save(out)
            size = sum(file.stat().st_size for file in [out, *out.rglob("*")] if file.is_file())
            score = f"{model.metadata.metric} {model.metadata.score:.5g}"
            notes.insert(0, f"Wrote {model.metadata.name}, {score}: {out} ({size / 1e6:.2f} MB)")
        if options.tracking_uri:
            notes.append(log_run(self.run, model, options.tracking_uri, options.experiment))
        return [*notes, note] if (note := model.privacy_note()) else notes

    def _file_model(self) -> Model:
        model = load_model(self.source, self.trust)
        if self.options.model or self.options.refit or self.options.tracking_uri:
            raise SettingsError(
                "--model, --refit and --tracking-uri need the run folder, not its model file."
            )
        return model

    def _run_model(self) -> tuple[Model, list[str]]:
        """The chosen leaderboard row or the winner, and notes about it."""
        started, name, refit = time.monotonic(), self.options.model, self.options.refit
        finished = self.run.folder.journal.is_finished()
        if finished and name in (None, self.run.summary.selected):
            model = self.run.model
        else:
            model = assemble(self.job.task, self.job.settings, *self._gather(name))
            refit = refit or self.job.task.refits
        if refit:
            ensemble = model.ensemble
            ensemble.members = on_all_rows(self.job.task, ensemble.members, self.options.workers)
        notes = list(self.run.folder.damaged.values())
        if not finished:
            notes.append("The sweep has not finished, so this is from its trials so far.")
        if self.options.refit:
            notes.append(
                f"Fitting each member once on all rows took {time.monotonic() - started:.1f} s. "
                "The score is still that of the fold models."
            )
        return model, notes

    def _write_onnx(self, model: Model, out: Path) -> list[str]:
        from automl.deploy.onnx import check_convertible, write_onnx
        from automl.deploy.onnx.members import converts

        tabular, data = check_convertible(model), self.options.data
        if names := [m.name for m in model.ensemble.members if not converts(m.predictors)]:
            raise SettingsError(f"ONNX cannot express {listing(names)}.\n{self._offer(model)}")
        if data is not None:
            return [write_onnx(tabular, out, read_table(data, self.options), self.options)]
        if not self.source.is_dir():
            hint = "To check it on real rows too, pass --data FILE."
            return [write_onnx(tabular, out, None, self.options), hint]
        # Not from `job`, which needs the run's custom metric to be at hand.
        rows, settings = read_snapshot(self.run.folder.data_file), self.run.info.settings
        reading = {key: value for key, value in settings.items() if key in ReadOptions.model_fields}
        return [write_onnx(tabular, out, rows, ReadOptions.of(reading))]

    def _offer(self, model: Model) -> str:
        """What to export instead of a model that ONNX cannot express."""
        if not self.source.is_dir():
            return "Export from the run folder to be offered an ensemble without them."
        if (candidate := self._convertible()) is None:
            return "No other trial converts either: sweep more families, or use --format mlflow."
        saved, offered = model.metadata, candidate.record
        return (
            f"The best ensemble that converts has {saved.metric} {offered.score:.5g}, "
            f"against {saved.score:.5g}. To export it, pass --model {offered.model}."
        )

    def _convertible(self) -> CandidateModel | None:
        """The greedy ensemble of the trials that ONNX can express, if there are any."""
        from automl.deploy.onnx.members import converts

        folder, task, max_latency = self.run.folder, self.job.task, self.job.settings.max_latency_ms
        kept, predictions = folder.kept(folder.journal.trials(), task)
        built_in = built_in_space(type(task)).families
        converting: dict[str, bool] = {}
        for trial in kept:
            if trial.family in built_in and trial.family not in converting:
                with suppress(DamagedError):
                    converting[trial.family] = converts(folder.trial_predictors(trial.model, False))
        trials = [t for t in kept if converting.get(t.family) and t.model not in folder.damaged]
        if not any(trial.number for trial in trials):
            return None
        candidate = EnsembleSelector(task, trials, predictions, max_latency).greedy()
        candidate.record.model = _CONVERTIBLE
        return candidate

    def _gather(self, name: str | None) -> tuple[CandidateModel, Ensemble]:
        while True:
            unreadable = len(self.run.folder.damaged)
            try:
                return self._gather_once(name)
            except StorageError:
                # A file may prove damaged, or a running sweep may have deleted it just now.
                if len(self.run.folder.damaged) == unreadable:
                    raise

    def _gather_once(self, name: str | None) -> tuple[CandidateModel, Ensemble]:
        folder, task = self.run.folder, self.job.task
        kept, predictions = folder.kept(folder.journal.trials(), task)
        selector = EnsembleSelector(task, kept, predictions, self.job.settings.max_latency_ms)
        records = {record.model: record for record in self.run.records}
        if not kept or (name is None and not any(record.number for record in kept)):
            raise StorageError(f"No trial of {self.run.path} has finished yet.")
        if name is None:
            candidate = selector.all_candidates()[1]
        elif name == _CONVERTIBLE:
            if (found := self._convertible()) is None:
                raise SettingsError(f"No trial of {self.run.path} can be written as ONNX.")
            candidate = found
        elif name in records and name not in predictions and records[name].family != ENSEMBLE:
            return self._fit_again(records[name])
        else:
            try:
                candidate = selector.named(name)
            except SettingsError:
                hint = did_you_mean(name, records)
                raise SettingsError(f"{name!r} is not on the leaderboard.{hint}") from None
        ensemble = gather_ensemble(folder, candidate, self.trust)
        try:
            check_components(ensemble)
        except ValueError as error:
            raise damaged(f"A trial of {self.run.path}", error) from error
        return candidate, ensemble

    def _fit_again(self, record: TrialRecord) -> tuple[CandidateModel, Ensemble]:
        """Train a trial again, since a run keeps the models of its better trials only."""
        if record.status in ("failed", "skipped"):
            raise SettingsError(
                f"{record.model} has no model; it is {record.status}: {record.note}"
            )
        task, settings = self.job.task, self.job.settings
        families = built_in_space(type(task)).families
        if record.family not in families:
            if names_estimators(settings) and not self.trust:
                raise untrusted(f"{record.model} is a custom estimator, which would be run.")
            families = load_space(task, settings).families
        member = Member(record.model, record.family, record.params, record.stages, 1.0, [])
        family = families[record.family].family
        [(member, trial, outputs)] = for_each_member(partial(on_folds, task, family), [member], 1)
        selector = EnsembleSelector(task, [trial], {trial.model: outputs})
        return selector.single(trial.model), Ensemble("mean", [member])
