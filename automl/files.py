"""Finds the files that ship with the package, and writes files in one step."""

import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from automl.errors import StorageError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or a refused write as an error that names the file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


def real_path(path: Path) -> Path:
    """The path without links. Unlike `Path.resolve`, it leaves a loop to fail as an OSError."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe or an open descriptor, which must never be replaced."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or re.match("/dev/(std|fd/)|/proc/", str(path.absolute())) is not None


@contextmanager
def atomic_path(path: Path, parents: bool = True, folder: bool = False) -> Iterator[Path]:
    """Yield an empty file, or folder, that replaces `path` only if the block succeeds.

    What is replaced keeps its mode, and a link to it stays a link. `parents` creates absent
    folders, which is for outputs that the user names.
    """
    target = real_path(path)
    # The name ends like the real one, since writers choose their format by suffix.
    partial = target.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}-{target.name[-50:]}")
    with writing(path):
        if is_stream(path):
            raise OSError("it is not a file")
        old = target.stat() if os.path.lexists(target) else None
        absent = [parent for parent in target.parents if parents and not parent.exists()]
        try:
            if absent:
                target.parent.mkdir(parents=True, exist_ok=True)
            if folder:
                partial.mkdir(0o700 if old else 0o777)
            else:
                partial.touch(0o600 if old else 0o666, exist_ok=False)
            yield partial
            if not folder:
                with partial.open("rb+") as written:
                    os.fsync(written.fileno())
            if old:
                _copy_access(old, partial)
            partial.replace(target)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            with suppress(OSError):
                partial.unlink(missing_ok=True)
                for parent in absent:
                    parent.rmdir()
            raise


def _copy_access(old: os.stat_result, path: Path) -> None:
    """As far as this user and the file system allow; another group gains nothing."""
    with suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(path, -1, old.st_gid)
        os.chown(path, old.st_uid, -1)
    withheld = 0 if path.stat().st_gid == old.st_gid else stat.S_IRWXG
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode) & ~withheld)


def bundled(folder: Literal["datasets", "reports", "search_spaces"]) -> Path:
    """The folder inside an installed wheel, or beside the package in a checkout."""
    package = Path(__file__).parent
    inside = package / folder
    return inside if inside.is_dir() else package.parent / folder
