"""The model file: one zip of JSON and plain arrays."""

from importlib import metadata
from pathlib import Path

import numpy as np

from automl.errors import StorageError
from automl.files import atomic_path
from automl.model.base import Model
from automl.parts import read_archive, write_archive

MODEL_FILE = "model.automl"
_LIBRARIES = ("automl-sweeper", "lightgbm", "numpy", "pandas", "scikit-learn")


def _library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


def save_model(model: Model, path: Path) -> None:
    manifest = {
        "libraries": _library_versions(),
        "members_with_training_rows": [
            member.name for member in model.vote.members if member.predictors[0].keeps_training_rows
        ],
        "model": model,
        "probe": model.probe(),
    }
    with atomic_path(path) as partial:
        write_archive(partial, manifest)


def load_model(path: Path | str, trust: bool = False) -> Model:
    """Open a model file, or the model of a run folder.

    `trust` allows custom estimators, whose loading can run code that the file chooses.
    """
    path = Path(path)
    if path.is_dir():
        path /= MODEL_FILE
    content = read_archive(path, "model", "libraries", "probe", trust=trust)
    model = content["model"]
    if not isinstance(model, Model):
        raise StorageError(f"{path} does not hold a model.")
    if content["libraries"] != _library_versions():
        _check_probe(model, content["probe"], content["libraries"], path)
    return model


def _check_probe(model: Model, expected: np.ndarray, saved_with: object, path: Path) -> None:
    try:
        agrees = np.allclose(model.probe(), expected, rtol=1e-4, atol=1e-6, equal_nan=True)
    except Exception as error:
        raise StorageError(f"{path} was saved with {saved_with} and fails here: {error}") from error
    if not agrees:
        raise StorageError(
            f"{path} predicts differently here than where it was saved. Install {saved_with}."
        )
