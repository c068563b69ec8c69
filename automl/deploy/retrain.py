"""Retraining: a model's members, hyperparameters and weights, fitted on new data."""

import copy
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from automl.errors import AutoMLError, DataError, SearchError, untrusted
from automl.execution.refit import family_of_member, for_each_member, on_all_rows, on_folds
from automl.io.read import read_table
from automl.io.write import check_output
from automl.keywords import RetrainKeywords
from automl.leaderboard.ranking import ENSEMBLE, TrialRecord
from automl.leaderboard.selection import CandidateModel
from automl.metrics import Metric
from automl.model.base import Model
from automl.model.ensemble import Ensemble, Member, combine
from automl.model.file import load_model
from automl.model.interface import Interface, interface_of
from automl.model.supervised import Classifier
from automl.schema.cells import canonical
from automl.settings import ROLES, ReadOptions, RetrainOptions, Settings, with_options
from automl.storage.assembly import assemble
from automl.tasks import Task
from automl.tasks.classification import Classification
from automl.tasks.planning import plan_task


@dataclass
class Retraining:
    """The result of `retrain`."""

    model: Model
    comparison: pd.DataFrame | None = None  # `metric`, `old`, `new`, `baseline`, on the test rows
    notes: list[str] = field(default_factory=list)


@with_options(RetrainOptions)
def retrain(
    model: Model | Path | str, data: Any, *, trust: bool = False, **options: Unpack[RetrainKeywords]
) -> Retraining:
    """Fit a model again on new data, with the same hyperparameters and ensemble weights.

    Parameters
    ----------
    model : Model, Run, str or Path
        A model, a run, its folder or a model file.
    data : DataFrame, path or URL
        The training rows, which take the place of the old ones.
    trust : bool, default=False
        Allow custom estimators and metrics, which can run code that the file chooses.

    Returns
    -------
    Retraining
        The new `model`, `notes`, and with `test` a `comparison` with the old model.

    Examples
    --------
    >>> automl.retrain("churn.automl", "2025.csv", test="recent.csv").comparison
    """
    given = RetrainOptions.of(options)
    # To replace a model is what --only-if-better asks for.
    check_output(given.out, None if given.only_if_better else model, data, given.test)
    old = model if isinstance(model, Model) else load_model(model, trust)
    may_call = given.metric or trust or old.custom_metrics
    if ":" in str(old.metadata.settings.get("metric")) and not may_call:
        raise untrusted(
            f"Unless --metric names another, this would import and call the model's metric, "
            f"{old.metadata.settings['metric']}."
        )
    interface, table = interface_of(old), read_table(data, given)
    settings = _settings(old, interface, table, given)
    task = plan_task(table, settings)
    if isinstance(old, Classifier) and isinstance(task, Classification) and task.classes == 2:
        # Only the metric that chose a threshold may move it.
        tunes = task.fixed_threshold is None and task.metric.name == old.metadata.metric
        if not tunes and old.threshold != task.fixed_threshold:
            task.fixed_threshold = old.threshold
            settings = settings.model_copy(update={"threshold": old.threshold})
    result = Retraining(_fit(old, task, settings))
    result.notes = [f"Guardrail ({each.check}): {each.message}" for each in task.findings]
    result.notes += filter(None, [result.model.privacy_note()])
    if task.held_out is not None:
        catch_up = interface.after_seeing(task.without_test_rows(table))
        result.comparison = _compare(result, old, task, settings.reading(), catch_up)
        passes, summary = _judge(result.comparison, task.metric)
        if given.only_if_better and not passes:
            raise SearchError(f"{summary} Nothing was written.")
        result.notes.append(summary)
    if given.out is not None:
        result.model.save(given.out)
    return result


def _settings(
    old: Model, interface: Interface, table: pd.DataFrame, given: RetrainOptions
) -> Settings:
    """The sweep's settings, held to the columns and types that callers of the model send."""
    interface.schema.cells(table)  # names any absent column
    # How the old file was written, and which of its rows were held out, says nothing of this one.
    stale = {*ReadOptions.model_fields, "test_fraction"}
    values = {name: value for name, value in old.metadata.settings.items() if name not in stale}
    values |= {"task": old.metadata.task} | interface.learned_settings()
    if old.custom_metrics:
        values["metric"] = old.custom_metrics[0]
    if isinstance(old, Classifier) and old.target.positive is not None:
        with suppress(DataError):  # unless there is a new class
            old.target.encode(table, given)
            values["positive_class"] = canonical(old.classes_[old.target.positive])
    if values.get("fold_column") not in table.columns:
        values.pop("fold_column", None)
    used = {*interface.schema.names, *(values.get(role) for role in ROLES)}
    types = values.get("types", {}) | {c.name: c.type for c in interface.schema.columns}
    values["types"] = {name: kind for name, kind in types.items() if name in used}
    values["keep"] = [name for name in values.get("keep", ()) if name in used]
    values["drop"] = [name for name in table.columns if name not in used]
    metric_name = getattr(given.metric, "__name__", str(given.metric).rpartition(":")[2])
    if given.metric is not None and metric_name != old.metadata.metric:
        values.pop("greater_is_better", None)
    chosen = given.model_fields_set - {"out", "only_if_better"}
    own = {name: value for name in chosen if (value := getattr(given, name)) is not None}
    return Settings.of(values | own)


def _fit(old: Model, task: Task, settings: Settings) -> Model:
    """Cross-validate each member, so that the score, threshold and intervals fit the new data."""

    def fit(member: Member, cancelled: threading.Event) -> tuple[Member, TrialRecord, np.ndarray]:
        return on_folds(task, family_of_member(task, member), member, cancelled)

    fitted = for_each_member(fit, old.ensemble.members, settings.workers)
    members, trials, outputs = map(list, zip(*fitted, strict=True))
    rule, adjusted = old.ensemble.rule, old.metadata.adjusted
    weights = {member.name: member.weight for member in members}
    predictions = combine(rule, outputs, list(weights.values()))
    scored = task.adjust(predictions) if adjusted else predictions
    record = TrialRecord(old.metadata.name, ENSEMBLE)
    record.record_scores(task.scores(scored), task.metric.name)
    # A model that was exported with --refit stays as small.
    if task.refits or all(len(member.predictors) == 1 for member in old.ensemble.members):
        members = on_all_rows(task, members, settings.workers)
    candidate = CandidateModel(record, rule, trials, weights, predictions, scored, adjusted)
    return assemble(task, settings, candidate, Ensemble(rule, members))


def _compare(
    result: Retraining, old: Model, task: Task, reading: dict[str, Any], catch_up: dict[str, Any]
) -> pd.DataFrame:
    new, old = result.model, copy.copy(old)
    old.custom_metrics = new.custom_metrics = (*new.custom_metrics, *old.custom_metrics)
    scores = {"old": {}, "new": new.evaluate(task.held_out, **reading)}
    if baseline := new.baseline_scores(task.held_out, **reading):
        scores["baseline"] = baseline
    try:
        scores["old"] = old.evaluate(task.held_out, **reading, **catch_up)
    except AutoMLError as error:
        result.notes.append(f"The old model cannot score the test rows: {error}")
    table = pd.DataFrame(scores, index=list(scores["new"]), dtype=float)
    return table.rename_axis("metric").reset_index()


def _judge(comparison: pd.DataFrame, metric: Metric) -> tuple[bool, str]:
    """Whether the new model is at least as good as the old one, and a sentence that says so."""
    old, new = comparison.set_index("metric").reindex([metric.name]).iloc[0][["old", "new"]]
    if np.isnan(old) or np.isnan(new):
        return False, f"The two models cannot be compared by {metric.name}."
    passes = metric.loss(new) <= metric.loss(old)
    word = "as good" if new == old else "better" if passes else "worse"
    scores = f"{metric.name} {new:.5g} against {old:.5g}"
    return passes, f"The new model is {word} on the test rows: {scores}."
