"""Refuses, before any work, an output that would replace an input or a run's own file."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from automl.data.sources import describe_source, samples
from automl.errors import SettingsError, StorageError
from automl.files import is_stream, real_path, writing

# By name, since a running sweep has not written all of them yet.
_RUN_FILES = {
    *("run.json", "plan.zip", "data.parquet", "test.parquet", "guardrails.json", "journal.jsonl"),
    *("trials", "model.automl", "leaderboard.csv", "out_of_fold.csv", "report.html"),
    *(".lock", ".starting"),
}


def check_output(
    out: Path | None, *inputs: Any, kind: Literal["model", "table", "page", "folder"] = "model"
) -> None:
    """`inputs` are the command's tables, models and runs, in any form that it reads."""
    if out is None:
        return
    if re.match(r"[A-Za-z][\w+.-]+:/", out.as_posix()):
        raise SettingsError("--out is a URL. Give it a path on this machine.")
    if kind == "page" and out.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"--out names the page to write, so it must end in .html; got {out}.")
    with writing(out):
        # Both where a link stands and where it leads.
        for path in (Path(os.path.normpath(out.absolute())), real_path(out)):
            if any(p.name.lower() in _RUN_FILES and _is_run(p.parent) for p in _upwards(path)):
                raise StorageError(
                    f"{out} belongs to a run, which is never overwritten. Choose another --out."
                )
        if kind != "folder" and (out.is_dir() or (kind != "table" and is_stream(out))):
            raise StorageError(f"{out} is not a file. Give --out a file's name.")
        for source in inputs:
            if (local := _local_path(source)) is not None and _overlaps(real_path(out), local):
                raise StorageError(
                    f"Writing {out} would change an input, {describe_source(source)}. "
                    "Choose another --out."
                )


def _is_run(folder: Path) -> bool:
    begun = (folder / "journal.jsonl").exists() or (folder / "trials").exists()
    return (begun and (folder / "run.json").exists()) or (folder / ".starting").exists()


def _local_path(source: Any) -> Path | int | None:
    """What a source names on this machine; for standard input, its file descriptor."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if url := re.match(r"file://(.*)|[\w+]+:///(?:file:)?([^?]*)", text):  # or SQLite's
        text = unquote(url[1] or url[2] or "")
    # A notebook's standard input has no descriptor, and a URL can be too long for a path.
    with suppress(OSError, RuntimeError):
        if text == "-":
            return sys.stdin.fileno()
        path = Path(text).expanduser()
        path = path if path.is_file() else samples().get(text, path)
        return real_path(path) if text and path.exists() else None
    return None


def _overlaps(out: Path, source: Path | int) -> bool:
    """Whether `out` is the source, holds it, lies in it, or is linked to one of its files."""
    if isinstance(source, int):
        return _same(out, source)
    if not source.is_dir():
        return any(_same(out, path) for path in _upwards(source))
    if _is_run(source):
        return any(_same(out, source / name) for name in _RUN_FILES)
    inside = any(_same(path, source) for path in _upwards(out))
    return inside or (out.is_file() and any(_same(out, file) for file in source.rglob("*")))


def _upwards(path: Path) -> list[Path]:
    return [path, *path.parents]


def _same(path: Path, other: Path | int) -> bool:
    """A terminal can be both input and output."""
    with suppress(OSError):
        return os.path.samefile(path, other) and not path.is_char_device()  # noqa: PTH121
    return False
