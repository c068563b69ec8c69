"""Exports any leaderboard row of a run, whether that has finished, is going on or was killed."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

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
from automl.leaderboard.ranking import ENSEMBLE, TrialRecord
from automl.leaderboard.selection import CandidateModel, EnsembleSelector
from automl.model.base import Model
from automl.model.ensemble import Ensemble, Member
from automl.model.file import load_model
from automl.model.validation import check_components
from automl.search.space import built_in_space, load_space, names_estimators
from automl.settings import ExportOptions, ReadOptions
from automl.storage.archive import DamagedError, damaged
from automl.storage.assembly import assemble, gather_ensemble
from automl.storage.run import Run
from automl.storage.snapshot import Job, read_snapshot, restore_job

_EXTRAS = {"onnx": ("onnx", "onnxruntime"), "mlflow": ("mlflow",)}


def export_model(
    source: Any, out: Path | str | None = None, *, trust: bool = False, **options: Any
) -> list[str]:
    """Write a run's model, or a model file, and return lines that say what was written.

    The options are those of `automl export --help`, with underscores.
    """
    job = _Export(Path(source), ExportOptions.of(options | {"out": out}), trust)
    return job.run()


@dataclass
class _Export:
    source: Path
    options: ExportOptions
    trust: bool

    @cached_property
    def selector(self) -> "ModelSelector":
        return ModelSelector(self.source, self.trust, self.options.workers)

    def run(self) -> list[str]:
        options, out, form = self.options, self.options.out, self.options.chosen_format
        if form in _EXTRAS:
            require_extra(form, f"--format {form}", *_EXTRAS[form])
        if form == "mlflow" and out and out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise StorageError(f"{out} already exists. Give --out a new or empty folder.")
        check_output(out, self.source, options.data, kind="folder" if form == "mlflow" else "model")
        model, notes = self._model()
        metadata = model.metadata
        if out is not None:
            write = {"automl": self._automl, "onnx": self._onnx, "mlflow": self._mlflow}[form]
            notes += write(model, out)
            size = sum(file.stat().st_size for file in [out, *out.rglob("*")] if file.is_file())
            score = f"{metadata.metric} {metadata.score:.5g}"
            wrote = f"Wrote {metadata.name}, {score}: {out} ({size / 1e6:.2f} MB)"
            notes.insert(0, wrote)
        if options.tracking_uri:
            from automl.deploy.mlflow import log_run

            notes.append(
                log_run(self.selector.run, model, options.tracking_uri, options.experiment)
            )
        return [*notes, note] if (note := model.privacy_note()) else notes

    def _model(self) -> tuple[Model, list[str]]:
        options = self.options
        if not self.source.is_dir():
            model = load_model(self.source, self.trust)
            if options.model or options.refit or options.tracking_uri:
                raise SettingsError(
                    "--model, --refit and --tracking-uri need the run folder, not its model file."
                )
            return model, []
        started = time.monotonic()
        model = self.selector.model(options.model, options.refit)
        notes = list(self.selector.folder.damaged.values())
        if not self.selector.finished:
            notes.append("The sweep has not finished, so this is from its trials so far.")
        if options.refit:
            notes.append(
                f"Fitting each member once on all rows took {time.monotonic() - started:.1f} s. "
                "The score is still that of the fold models."
            )
        return model, notes

    def _automl(self, model: Model, out: Path) -> list[str]:
        model.save(out)
        return []

    def _mlflow(self, model: Model, out: Path) -> list[str]:
        from automl.deploy.mlflow import write_pyfunc

        write_pyfunc(model, out)
        return []

    def _onnx(self, model: Model, out: Path) -> list[str]:
        from automl.deploy.onnx import check_convertible, unconvertible_members, write_onnx

        tabular = check_convertible(model)
        if names := unconvertible_members(model.ensemble):
            raise SettingsError(f"ONNX cannot express {listing(names)}.\n{self._offer(model)}")
        rows = None
        reading: ReadOptions = self.options
        if self.options.data is not None:
            rows = read_table(self.options.data, reading)
        elif self.source.is_dir():
            rows, reading = self.selector.table, self.selector.reading
        notes = [write_onnx(tabular, out, rows, reading)]
        if rows is None:
            notes.append("To check it on real rows too, pass --data FILE.")
        return notes

    def _offer(self, model: Model) -> str:
        if not self.source.is_dir():
            return "Export from the run folder to be offered an ensemble without them."
        if (candidate := self.selector.convertible()) is None:
            return "No other trial converts either: sweep more families, or use --format mlflow."
        saved, offered = model.metadata, candidate.record
        return (
            f"The best ensemble that converts has {saved.metric} {offered.score:.5g}, "
            f"against {saved.score:.5g}. To export it, pass --model {offered.model}."
        )


CONVERTIBLE = "onnx_ensemble"


class ModelSelector:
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
        if self.finished and name in (None, self.run.summary.selected):
            model = self.run.model
        else:
            candidate, ensemble = self._gather(name)
            model = assemble(self.job.task, self.job.settings, candidate, ensemble)
            refit = refit or self.job.task.refits
        if refit:
            model.ensemble.members = on_all_rows(
                self.job.task, model.ensemble.members, self.workers
            )
        return model

    def convertible(self) -> CandidateModel | None:
        """The greedy ensemble of the trials that ONNX can express, if there are any."""
        from automl.deploy.onnx.members import converts

        kept, predictions = self.folder.kept(self.folder.journal.trials(), self.job.task)
        built_in = built_in_space(type(self.job.task)).families
        converting: dict[str, bool] = {}
        for record in kept:
            if record.family in built_in and record.family not in converting:
                with suppress(DamagedError):
                    predictors = self.folder.trial_predictors(record.model, False)
                    converting[record.family] = all(map(converts, predictors))
        sound = [record for record in kept if record.model not in self.folder.damaged]
        trials = [record for record in sound if converting.get(record.family)]
        if not any(record.number for record in trials):
            return None
        selector = EnsembleSelector(
            self.job.task, trials, predictions, self.job.settings.max_latency_ms
        )
        candidate = selector.greedy()
        candidate.record.model = CONVERTIBLE
        return candidate

    def _gather(self, name: str | None) -> tuple[CandidateModel, Ensemble]:
        while True:
            trials, unreadable = self.folder.journal.trials(), len(self.folder.damaged)
            try:
                return self._gather_from(trials, name)
            except StorageError:
                # A file may prove damaged, or a running sweep may have deleted it just now.
                if len(self.folder.damaged) == unreadable:
                    raise

    def _gather_from(
        self, trials: list[TrialRecord], name: str | None
    ) -> tuple[CandidateModel, Ensemble]:
        task = self.job.task
        kept, predictions = self.folder.kept(trials, task)
        selector = EnsembleSelector(task, kept, predictions, self.job.settings.max_latency_ms)
        records = {record.model: record for record in self.run.records}
        if not kept or (name is None and not any(record.number for record in kept)):
            raise StorageError(f"No trial of {self.run.path} has finished yet.")
        if name is None:
            candidate = selector.all_candidates()[1]
        elif name == CONVERTIBLE:
            if (found := self.convertible()) is None:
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
        ensemble = gather_ensemble(self.folder, candidate, self.trust)
        try:
            check_components(ensemble)
        except ValueError as error:
            raise damaged(f"A trial of {self.run.path}", error) from error
        return candidate, ensemble

    def _fit_again(self, record: TrialRecord) -> tuple[CandidateModel, Ensemble]:
        """The run keeps the models of its better trials only."""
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
        [(member, scored, predictions)] = for_each_member(
            partial(on_folds, task, family), [member], 1
        )
        candidate = EnsembleSelector(task, [scored], {scored.model: predictions}).single(
            scored.model
        )
        return candidate, Ensemble("mean", [member])
