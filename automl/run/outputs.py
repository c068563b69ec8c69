"""Refuses, before any work, an output whose writing would lose something."""

import os
from pathlib import Path
from typing import Any

from automl.errors import StorageError
from automl.run.folder import RunFolder


def check_output(out: Path, *inputs: Any, folder: bool = False) -> None:
    """An earlier export may be replaced; a run's own files, data and full folders may not."""
    if not out.exists():
        return
    run = RunFolder(out.resolve().parent)
    own = [run.journal.path, *(path for path in vars(run).values() if isinstance(path, Path))]
    if run.info_file.is_file() and out.resolve() in own:
        raise StorageError(
            f"{out} belongs to a run, which is never overwritten. Choose another --out."
        )
    paths = [source for source in inputs if isinstance(source, str | os.PathLike)]
    if any(os.path.exists(path) and out.samefile(path) for path in paths):  # noqa: PTH110 (URLs)
        raise StorageError(f"{out} is the data itself. Choose another --out.")
    if folder and (not out.is_dir() or any(out.iterdir())):
        raise StorageError(f"{out} already exists. Give --out a new or empty folder.")
    if not folder and not out.is_file():
        raise StorageError(f"{out} is not a file. Give --out a file's name.")
