"""The files of a run."""

import io
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from automl.errors import StorageError
from automl.families.base import Predictor
from automl.files import PARTIAL_PREFIX, atomic_path, writing
from automl.leaderboard.entry import Entry
from automl.model.file import MODEL_FILE
from automl.parts import read_archive
from automl.run.journal import Journal

RUN_FORMAT_VERSION = 1
DEFAULT_PARENT = Path("automl-runs")


@dataclass
class RunInfo:
    """What a run is about; written once, before its first trial."""

    source: str
    settings: dict[str, Any]
    task: str
    metric: str
    greater_is_better: bool
    validation: str
    description: list[str]
    fingerprint: str = ""
    format_version: int = RUN_FORMAT_VERSION


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / "journal.jsonl")
        self.info_file = path / "run.json"
        self.model_file = path / MODEL_FILE
        self.data_file = path / "data.parquet"
        self.test_file = path / "test.parquet"
        self.leaderboard_file = path / "leaderboard.csv"
        self.out_of_fold_file = path / "out_of_fold.csv"
        self.guardrails_file = path / "guardrails.json"
        self.report_file = path / "report.html"
        # There until run.json is, so that a sweep killed in between does not block its folder.
        self.starting_file = path / ".starting"

    @staticmethod
    def check_free(path: Path | None) -> None:
        if path is None or not path.exists() or RunFolder(path).never_began():
            return
        if path.is_file() or any(path.iterdir()):
            raise StorageError(
                f"{path} already exists, and a run is never overwritten. "
                "Choose another --out, or continue it with `automl resume`."
            )

    def never_began(self) -> bool:
        return self.starting_file.exists() and not self.info_file.exists()

    @classmethod
    def create(cls, path: Path | None) -> Self:
        """Claim `path`, or a new folder named by the time."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        for attempt in count(1):
            chosen = path or DEFAULT_PARENT / (stamp if attempt == 1 else f"{stamp}-{attempt}")
            cls.check_free(path)
            with writing(chosen):
                chosen.mkdir(parents=True, exist_ok=True)
                if path:
                    cls(chosen).starting_file.touch()
                try:
                    # Only one of two sweeps that start together can make this.
                    (chosen / "trials").mkdir(exist_ok=path is not None)
                except FileExistsError:
                    continue
                cls(chosen).starting_file.touch()
            break
        return cls(chosen)

    @classmethod
    @contextmanager
    def claimed(cls, path: Path | None) -> Iterator[Self]:
        """A new run's folder, locked."""
        folder = cls.create(path)
        with folder.locked():
            # Another sweep may have begun here before the lock was ours.
            cls.check_free(folder.path)
            folder.tidy()
            folder.test_file.unlink(missing_ok=True)
            yield folder

    def tidy(self) -> None:
        """Delete the half-written files of a killed sweep. Call it under the lock."""
        for folder in (self.path, self.path / "trials"):
            for file in folder.glob(f"{PARTIAL_PREFIX}*"):
                file.unlink(missing_ok=True)

    @classmethod
    def open(cls, path: Path | str) -> Self:
        folder = cls(Path(path))
        if folder.never_began():
            raise StorageError(
                f"The sweep in {path} has not reached its first trial. "
                "If it was stopped, run the same `automl sweep` command again."
            )
        if not folder.info_file.is_file():
            raise StorageError(f"{path} is not a run folder: it has no {folder.info_file.name}.")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The right to write. The system frees it if this process dies."""
        import filelock

        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError(f"Another process is writing {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def write_json(self, path: Path, content: Any) -> None:
        with atomic_path(path) as partial:
            partial.write_text(json.dumps(content, indent=2, default=repr), encoding="utf-8")

    def save_info(self, info: RunInfo) -> None:
        self.write_json(self.info_file, asdict(info))
        self.starting_file.unlink(missing_ok=True)

    def info(self) -> RunInfo:
        try:
            content = json.loads(self.info_file.read_bytes())
            if content["format_version"] > RUN_FORMAT_VERSION:
                raise StorageError(f"{self.path} is from a newer release. Upgrade automl-sweeper.")
            return RunInfo(**content)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{self.info_file} is damaged: {error}") from error

    def _trial_files(self, name: str) -> tuple[Path, Path]:
        if not name.isidentifier():
            raise StorageError(f"{self.journal.path} is damaged: it names a trial {name!r}.")
        return self.path / "trials" / f"{name}.npy", self.path / "trials" / f"{name}.zip"

    def save_trial(self, name: str, predictions: np.ndarray, models: bytes) -> None:
        predictions_file, models_file = self._trial_files(name)
        with atomic_path(predictions_file) as partial:
            # Through memory, since NumPy's own writing hides why it failed, such as a full disk.
            np.save(content := io.BytesIO(), predictions)
            partial.write_bytes(content.getbuffer())
        with atomic_path(models_file) as partial:
            partial.write_bytes(models)

    def has_trial(self, name: str) -> bool:
        return all(file.exists() for file in self._trial_files(name))

    def kept(self, entries: list[Entry]) -> tuple[list[Entry], dict[str, np.ndarray]]:
        """The entries whose files are still here, and their validation predictions."""
        kept = [entry for entry in entries if entry.status == "ok" and self.has_trial(entry.model)]
        return kept, {entry.model: np.load(self._trial_files(entry.model)[0]) for entry in kept}

    def delete_trial(self, name: str) -> None:
        for file in self._trial_files(name):
            file.unlink(missing_ok=True)

    def trial_bytes(self, name: str) -> int:
        return self._trial_files(name)[1].stat().st_size

    def trial_predictors(self, name: str, trust: bool) -> list[Predictor]:
        return read_archive(self._trial_files(name)[1], "predictors", trust=trust)["predictors"]
