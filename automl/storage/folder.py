"""The run folder: its files, its lock, and each trial's stored models and predictions."""

import io
import json
import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from automl.errors import StorageError
from automl.families import Predictor
from automl.files import PARTIAL_PREFIX, atomic_path, writing
from automl.leaderboard.ranking import TrialRecord
from automl.model.file import MODEL_FILE
from automl.storage.archive import DamagedError, damaged, read_archive, read_array
from automl.storage.journal import Journal
from automl.storage.migrations import from_record, needs_upgrade, to_record
from automl.storage.registry import (
    CALLER_SETTINGS,
    FORMAT_VERSION,
    STORED_SETTINGS,
    allowed_settings,
)
from automl.tasks import Task

DEFAULT_PARENT = Path("automl-runs")


@dataclass
class RunInfo:
    """The contents of run.json, which is written once, before the first trial."""

    source: str
    settings: dict[str, Any]
    task: str
    metric: str
    greater_is_better: bool
    validation: str
    description: list[str]
    fingerprint: str = ""
    format_version: int = FORMAT_VERSION


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / "journal.jsonl")
        self.info_file = path / "run.json"
        self.model_file = path / MODEL_FILE
        self.data_file = path / "data.parquet"
        self.test_file = path / "test.parquet"
        self.plan_file = path / "plan.zip"
        self.trials_folder = path / "trials"
        self.leaderboard_file = path / "leaderboard.csv"
        self.out_of_fold_file = path / "out_of_fold.csv"
        self.guardrails_file = path / "guardrails.json"
        self.report_file = path / "report.html"
        # There until run.json is, so that a sweep killed in between does not block its folder.
        self.starting_file = path / ".starting"
        self.lock_file = path / ".lock"
        # By trial, why its files could not be read.
        self.damaged: dict[str, str] = {}
        self._identity: os.stat_result | None = None

    def own_paths(self) -> list[Path]:
        """Every file and folder that a run writes, whether it exists yet or not."""
        named = [path for path in vars(self).values() if isinstance(path, Path)]
        partial = self.path.glob(f"{PARTIAL_PREFIX}*")
        trials = self.trials_folder.glob("*")
        return [*trials, *partial, self.journal.path, *(p for p in named if p != self.path)]

    @staticmethod
    def check_free(path: Path | None) -> None:
        if path is None or not path.exists() or RunFolder(path)._never_began():
            return
        if path.is_file() or any(path.iterdir()):
            raise StorageError(
                f"{path} already exists, and a run is never overwritten. "
                "Choose another --out, or continue it with `automl resume`."
            )

    def _never_began(self) -> bool:
        return self.starting_file.exists() and not self.info_file.exists()

    @classmethod
    def _create(cls, path: Path | None) -> Self:
        """Make `path`, or a new folder named by the time, private to its owner."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        for attempt in count(1):
            chosen = path or DEFAULT_PARENT / (stamp if attempt == 1 else f"{stamp}-{attempt}")
            with writing(chosen):
                chosen.parent.mkdir(parents=True, exist_ok=True)
                # Only one of two sweeps that start together can make a new folder.
                with suppress(FileExistsError):
                    chosen.mkdir(0o700)
                    break
                if path:
                    with suppress(PermissionError):  # a mounted volume may belong to someone else
                        path.chmod(0o700)
                    break
        return cls(chosen)

    @classmethod
    @contextmanager
    def claimed(cls, path: Path | None) -> Iterator[Self]:
        """A new run's folder, locked. A failure before the first trial removes what was made."""
        cls.check_free(path)
        top = path or DEFAULT_PARENT
        made = [each for each in (top, *top.parents) if not each.exists()]
        folder = None
        try:
            folder = cls._create(path)
            made[:0] = [] if path else [folder.path]
            with writing(folder.path):
                folder.starting_file.touch()
            with folder.locked():
                # Another sweep may have begun here before the lock was ours.
                cls.check_free(folder.path)
                try:
                    folder.tidy()
                    folder.test_file.unlink(missing_ok=True)
                    with writing(folder.path):
                        folder.trials_folder.mkdir(exist_ok=True)
                    yield folder
                except BaseException:
                    if folder._is_in_place() and not folder.journal.trials():
                        _remove(folder.own_paths())
                    raise
        except BaseException:
            if folder and not folder.lock_file.exists():  # there was no room even for the lock
                _remove([folder.starting_file])
            _remove(made)
            raise

    def tidy(self) -> None:
        """Delete the half-written files of a killed sweep. Call it under the lock."""
        for folder in (self.path, self.trials_folder):
            for file in folder.glob(f"{PARTIAL_PREFIX}*"):
                file.unlink(missing_ok=True)

    @classmethod
    def open(cls, path: Path | str) -> Self:
        folder = cls(Path(path))
        if folder._never_began():
            raise StorageError(
                f"The sweep in {path} has not reached its first trial. "
                "If it was stopped, run the same `automl sweep` command again."
            )
        if not folder.info_file.is_file():
            raise StorageError(f"{path} is not a run folder: it has no {folder.info_file.name}.")
        inside = folder.path.resolve()
        for file in folder.own_paths():
            if file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(inside):
                raise StorageError(f"{file} is a link out of its run. Put a copy in its place.")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's write lock. The system releases it if this process dies."""
        import filelock

        lock = filelock.FileLock(self.lock_file, blocking=False)
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError(f"Another process is writing {self.path}.") from None
            self._identity = self.path.stat()
            # It follows the folder if that is moved, which Windows does not allow under the lock.
            handle = os.open(self.path, os.O_RDONLY) if os.name == "posix" else None
        try:
            yield
        finally:
            try:
                if not self._is_in_place():
                    self._clear_up_after_move(handle)
                    raise self._moved() from None
            finally:
                lock.release()
                if handle is not None:
                    os.close(handle)

    def _is_in_place(self) -> bool:
        with suppress(OSError):
            return self._identity is None or os.path.samestat(self._identity, self.path.stat())
        return False

    def _moved(self) -> StorageError:
        return StorageError(
            f"The run folder {self.path} was moved or deleted while in use. "
            "If it was moved, `automl resume` with its new path goes on."
        )

    def require_in_place(self) -> None:
        """Raise if the folder was moved or deleted. A write would otherwise make it anew."""
        if not (self._is_in_place() and self.info_file.exists()):
            raise self._moved()

    def _clear_up_after_move(self, handle: int | None) -> None:
        """Delete what an interrupted write left: a partial file there, or a half folder here."""
        if not self.lock_file.exists() and not self.info_file.exists():
            _remove([*self.own_paths(), self.path])
        with suppress(OSError):
            for _, _, names, inside in () if handle is None else os.fwalk(dir_fd=handle):
                for name in names:
                    if name.startswith(PARTIAL_PREFIX):
                        os.unlink(name, dir_fd=inside)

    def write_json(self, path: Path, content: Any) -> None:
        with atomic_path(path) as partial:
            partial.write_text(json.dumps(content, indent=2, default=repr), encoding="utf-8")

    def save_info(self, info: RunInfo) -> None:
        self.write_json(self.info_file, to_record(info))
        self.starting_file.unlink(missing_ok=True)

    def info(self) -> RunInfo:
        """Read run.json, keeping only the settings that are safe in an untrusted run."""
        try:
            content = json.loads(self.info_file.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise needs_upgrade(self.path, f"format {content['format_version']}")
            info = from_record(RunInfo, content, self.path)
            if unknown := info.settings.keys() - STORED_SETTINGS - CALLER_SETTINGS:
                raise needs_upgrade(self.path, f"the setting {min(unknown)!r}")
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(self.info_file, error) from error
        info.settings = allowed_settings(info.settings)
        return info

    def _trial_files(self, name: str) -> tuple[Path, Path]:
        if not name.isidentifier():
            raise StorageError(f"{self.journal.path} is damaged: it names a trial {name!r}.")
        return self.trials_folder / f"{name}.npy", self.trials_folder / f"{name}.zip"

    def save_trial(self, name: str, predictions: np.ndarray, models: bytes) -> None:
        predictions_file, models_file = self._trial_files(name)
        self.damaged.pop(name, None)
        with atomic_path(predictions_file) as partial:
            # Through memory, since NumPy's own writing hides why it failed, such as a full disk.
            np.save(content := io.BytesIO(), predictions)
            partial.write_bytes(content.getbuffer())
        with atomic_path(models_file) as partial:
            partial.write_bytes(models)

    def kept(
        self, records: list[TrialRecord], task: Task | None = None
    ) -> tuple[list[TrialRecord], dict[str, np.ndarray]]:
        """The finished trials whose files are intact, and their out-of-fold predictions."""
        finished = {record.model: record for record in records if record.status == "ok"}
        predictions = {}
        for name in finished:
            if name not in self.damaged and all(map(Path.exists, self._trial_files(name))):
                with suppress(DamagedError, FileNotFoundError):
                    predictions[name] = self._trial_predictions(name, task)
        return [finished[name] for name in predictions], predictions

    def _trial_predictions(self, name: str, task: Task | None) -> np.ndarray:
        predictions_file, models_file = self._trial_files(name)
        with self._reading(name, models_file):
            zipfile.ZipFile(models_file).close()
        with self._reading(name, predictions_file):
            values = read_array(predictions_file.read_bytes())
            shape = values.shape
            if task is not None:
                shape = len(task.truth), task.shape.outputs if task.metric.surrogate == "log" else 1
            if values.shape != shape or values.dtype.kind != "f" or not np.isfinite(values).all():
                raise ValueError("it does not hold a prediction for each validation point")
        return values

    @contextmanager
    def _reading(self, name: str, file: Path) -> Iterator[None]:
        """Record a trial as damaged if the block cannot read `file`."""
        try:
            yield
        except FileNotFoundError:
            raise
        except Exception as error:
            if isinstance(error, StorageError) and not isinstance(error, DamagedError):
                raise
            self.damaged[name] = f"{file} is damaged, so the trial {name} is left out."
            raise DamagedError(self.damaged[name]) from error

    def delete_trial(self, name: str) -> None:
        for file in self._trial_files(name):
            file.unlink(missing_ok=True)

    def trial_bytes(self, name: str) -> int:
        file = self._trial_files(name)[1]
        return file.stat().st_size if file.exists() else 0

    def trial_predictors(self, name: str, trust: bool) -> list[Predictor]:
        file = self._trial_files(name)[1]
        with self._reading(name, file):
            if not file.exists():
                raise ValueError("it is missing")
            return read_archive(file, "predictors", trust=trust)["predictors"]


def _remove(paths: list[Path]) -> None:
    """Delete files and empty folders, in order, as far as possible."""
    for path in paths:
        with suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()
