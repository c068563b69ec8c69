"""A distributed AutoML sweeper: `automl.sweep` finds a model, and `automl.load` opens one."""

import pkgutil
from typing import TYPE_CHECKING, Any

from automl.errors import AutoMLError, DataWarning

if TYPE_CHECKING:
    from automl.controller import resume, sweep
    from automl.deploy.export import export_model
    from automl.deploy.retrain import retrain
    from automl.estimators import AutoMLClassifier, AutoMLRegressor
    from automl.io.read import read_table
    from automl.model.file import load_model as load
    from automl.report.evaluation import evaluate
    from automl.report.profile import profile
    from automl.report.sweep import write_report
    from automl.search.events import EnsembleUpdated, TrialFinished, TrialStarted
    from automl.storage.run import Run

__all__ = [
    "AutoMLClassifier",
    "AutoMLError",
    "AutoMLRegressor",
    "DataWarning",
    "EnsembleUpdated",
    "Run",
    "TrialFinished",
    "TrialStarted",
    "evaluate",
    "export_model",
    "load",
    "profile",
    "read_table",
    "resume",
    "retrain",
    "sweep",
    "write_report",
]

# Imported on first use, so that `automl --help` and a loaded model pay for no search code.
_HOMES = {
    "AutoMLClassifier": "automl.estimators:AutoMLClassifier",
    "AutoMLRegressor": "automl.estimators:AutoMLRegressor",
    "EnsembleUpdated": "automl.search.events:EnsembleUpdated",
    "Run": "automl.storage.run:Run",
    "TrialFinished": "automl.search.events:TrialFinished",
    "TrialStarted": "automl.search.events:TrialStarted",
    "evaluate": "automl.report.evaluation:evaluate",
    "export_model": "automl.deploy.export:export_model",
    "load": "automl.model.file:load_model",
    "profile": "automl.report.profile:profile",
    "read_table": "automl.io.read:read_table",
    "resume": "automl.controller:resume",
    "retrain": "automl.deploy.retrain:retrain",
    "sweep": "automl.controller:sweep",
    "write_report": "automl.report.sweep:write_report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'automl' has no attribute {name!r}")
    return pkgutil.resolve_name(_HOMES[name])


def __dir__() -> list[str]:
    return __all__
