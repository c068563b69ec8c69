"""The model file: one zip of JSON and plain arrays."""

import functools
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

from automl.errors import AutoMLError, StorageError
from automl.files import atomic_path
from automl.model.base import Model
from automl.model.validation import check_components
from automl.storage.archive import damaged, read_archive, write_archive
from automl.storage.registry import allowed_settings

MODEL_FILE = "model.automl"
_LIBRARIES = ("automl-sweeper", "lightgbm", "numpy", "pandas", "scikit-learn")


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
        write_archive(partial, manifest)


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
        raise StorageError(
            f"This model needs the package {error.name!r}. Install it, or the extra that brings it."
        ) from error
    except Exception as error:
        return f"it fails on its test rows ({type(error).__name__}: {str(error)[:200]})"
    return None if agrees else "it predicts differently for its test rows"
