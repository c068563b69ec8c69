"""The model file: saving, loading, and the checks that a loaded model has to pass."""

import functools
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from automl.errors import AutoMLError, StorageError
from automl.files import atomic_path
from automl.model.base import Model
from automl.model.ensemble import Ensemble, Member
from automl.storage.archive import (
    components_in,
    damaged,
    needs_package,
    read_archive,
    write_archive,
)
from automl.storage.registry import allowed_settings

MODEL_FILE = "model.automl"
_LIBRARIES = ("automl-sweeper", "numpy", "pandas", "scikit-learn")


@functools.cache
def _library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        # An MLflow model carries this package as plain code, which has no version.
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def model_file(path: Path | str) -> Path:
    """The file itself, or that of a run folder."""
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def save_model(model: Model, path: Path) -> None:
    manifest = {
        "libraries": _library_versions(),
        "members_with_training_rows": model.ensemble.members_with_training_rows,
        "model": model,
        "probe": model.self_test(),
    }
    with atomic_path(path) as partial:
        write_archive(partial, manifest, compress=True)


def load_model(path: Path | str, trust: bool = False) -> Model:
    """Open a saved model.

    Parameters
    ----------
    path : str or Path
        A model file, or a run folder.
    trust : bool, default=False
        Allow custom estimators and metrics, which can run code that the file chooses.

    Returns
    -------
    Classifier, Regressor, Clusterer or Forecaster

    Examples
    --------
    >>> automl.load("churn.automl").predict("new.csv")
    """
    path = model_file(path)
    content = read_archive(path, "model", "libraries", "probe", trust=trust)
    model, expected, saved_with = content["model"], content["probe"], content["libraries"]
    if not isinstance(model, Model):
        raise StorageError(f"{path} does not hold a model.")
    try:
        check_components(model)
    except Exception as error:
        raise damaged(path, error) from error
    model.metadata.settings = allowed_settings(model.metadata.settings)
    if trust and ":" in str(metric := model.metadata.settings.get("metric")):
        model.custom_metrics = (str(metric),)
    fault = _self_test_fault(model, expected)
    if fault and saved_with == _library_versions():
        raise damaged(path, fault)
    if fault:
        raise StorageError(
            f"{path} does not work here as it did where it was saved: {fault}.\n"
            f"Unless it is damaged, install the versions that saved it: {str(saved_with)[:300]}"
        )
    return model


def _self_test_fault(model: Model, expected: np.ndarray) -> str | None:
    """Why the model fails its self-test, if it does."""
    try:
        outputs = model.self_test()
        # Another processor rounds differently, which shows most in values near zero.
        slack = 1e-4 * np.nanmax(np.abs(expected), initial=1e-2)
        agrees = outputs.shape == expected.shape and np.allclose(outputs, expected, 0, slack, True)
    except AutoMLError:
        raise
    except ModuleNotFoundError as error:
        raise needs_package(error) from error
    except Exception as error:
        return f"it fails on its test rows ({type(error).__name__}: {str(error)[:200]})"
    return None if agrees else "it predicts differently for its test rows"


def check_components(whole: Any) -> None:
    """Check every stored component. Raises ValueError, naming the first fault."""
    for component in components_in(whole):
        match component:
            case Member() if not component.predictors or not 0 <= component.weight < np.inf:
                raise ValueError(f"the member {component.name!r} has no model or no valid weight")
            case Ensemble(members=members) if abs(sum(m.weight for m in members) - 1) > 1e-4:
                raise ValueError("the members' weights do not add up to 1")
