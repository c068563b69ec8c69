"""Makes a model from a leaderboard row and the fold models that the run keeps."""

import pkgutil
from typing import Any

from automl.leaderboard.selection import CandidateModel
from automl.model.base import Metadata, Model
from automl.model.ensemble import Ensemble, Member
from automl.settings import ColumnOptions, ForecastOptions, Settings
from automl.storage.folder import RunFolder
from automl.storage.registry import CALLER_SETTINGS
from automl.tasks import Task

# Named, not imported: a sweep pays only for the task it runs.
_MODELS = {
    "classification": "automl.model.supervised:Classifier",
    "regression": "automl.model.supervised:Regressor",
    "clustering": "automl.model.clusterer:Clusterer",
    "forecasting": "automl.model.forecaster:Forecaster",
}
_SHAPE_THE_TASK = {*ColumnOptions.model_fields, *ForecastOptions.model_fields}
_SHAPE_THE_TASK |= {"metric", "greater_is_better", "threshold", "monotone", "clusters"}


def plain_settings(settings: Settings) -> dict[str, Any]:
    """The options that were given, as JSON values. Functions are kept by name."""
    names = sorted(settings.model_fields_set - CALLER_SETTINGS)
    given = {name: getattr(settings, name) for name in names}
    if callable(metric := given.get("metric")):
        given["metric"] = f"{metric.__module__}:{getattr(metric, '__qualname__', 'custom')}"
    return given


def gather_ensemble(folder: RunFolder, candidate: CandidateModel, trust: bool) -> Ensemble:
    members = []
    for trial in candidate.members:
        params = {name: _storable(value) for name, value in trial.params.items()}
        name, weight = trial.model, candidate.weights[trial.model]
        predictors = folder.trial_predictors(name, trust)
        members.append(Member(name, trial.family, params, trial.stages, weight, predictors))
    return Ensemble(candidate.rule, members)


def _storable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_storable, value))
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def assemble(
    task: Task, settings: Settings, candidate: CandidateModel, ensemble: Ensemble
) -> Model:
    kept = {key: value for key, value in plain_settings(settings).items() if key in _SHAPE_THE_TASK}
    name, score, adjusted = candidate.record.model, candidate.record.score, candidate.adjusted
    metadata = Metadata(name, task.name, task.metric.name, score, task.validation, kept, adjusted)
    kind: type[Model] = pkgutil.resolve_name(_MODELS[task.name])
    model = kind.build(metadata, ensemble, task, candidate.predictions)
    model.custom_metrics = custom_metrics(task, settings)
    return model


def custom_metrics(task: Task, settings: Settings) -> tuple[Any, ...]:
    return (settings.metric,) * task.metric.is_custom
