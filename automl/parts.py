"""Stores fitted objects as JSON and plain arrays, so that opening a file runs no code."""

import dataclasses
import importlib
import io
import json
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from automl.errors import AutoMLError, StorageError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_PART_NAME = re.compile(r"((?:data|families|leaderboard|metrics|model|tasks)(?:\.[a-z]\w*)+):(\w+)")


class Part:
    """Base of every dataclass that may be stored. Only these are built when a file is opened.

    Fields hold JSON values, tuples, dicts with text keys, bytes, arrays of numbers or dates, and
    other parts. Keep derived state in a `cached_property`. The module, class and field names are
    part of the file format.
    """


def write_archive(file: Path | IO[bytes], manifest: dict[str, Any]) -> None:
    """Write `manifest`, which may hold parts, as one zip of JSON and array files."""
    with zipfile.ZipFile(file, "w") as archive:
        content = _encode({"format_version": FORMAT_VERSION, **manifest}, archive)
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(content))


def read_archive(file: Path | IO[bytes], *keys: str) -> dict[str, Any]:
    """The named entries of an archive's manifest."""
    name = file if isinstance(file, Path) else "The archive"
    try:
        with zipfile.ZipFile(file) as archive:
            _refuse_bomb(archive.infolist())
            content = json.loads(archive.read(MANIFEST))
            if content["format_version"] > FORMAT_VERSION:
                raise StorageError(
                    f"{name} has format {content['format_version']}, and this release reads "
                    f"formats up to {FORMAT_VERSION}. Upgrade automl-sweeper."
                )
            loaded: set[str] = set()
            return {key: _decode(content[key], archive, loaded) for key in keys}
    except AutoMLError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot read {name}: {error.strerror or error}.") from error
    except Exception as error:
        raise StorageError(f"{name} is damaged or is not an automl file: {error}") from error


def _refuse_bomb(entries: list[zipfile.ZipInfo]) -> None:
    unpacked = sum(entry.file_size for entry in entries)
    packed = sum(entry.compress_size for entry in entries)
    if unpacked > 2**26 + 100 * packed:
        raise ValueError(f"{packed:,} bytes would unpack to {unpacked:,}")


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, archive) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": _encode(list(value), archive)}
    if isinstance(value, dict):
        items = {key: _encode(item, archive) for key, item in value.items()}
        if not all(isinstance(key, str) for key in items):
            raise TypeError("Only dicts with text keys can be stored.")
        # A user's column may be called "$part".
        return {"$dict": items} if any(key.startswith("$") for key in items) else items
    if isinstance(value, bytes):
        return {"$bytes": _add(archive, "bin", value)}
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return {"$array": _add(archive, "npy", buffer.getvalue())}
    if isinstance(value, Part) and dataclasses.is_dataclass(value):
        kind = type(value)
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        name = f"{kind.__module__.removeprefix('automl.')}:{kind.__name__}"
        return {"$part": name, **_encode(fields, archive)}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def _add(archive: zipfile.ZipFile, suffix: str, content: bytes) -> str:
    name = f"parts/{len(archive.filelist)}.{suffix}"
    archive.writestr(zipfile.ZipInfo(name), content)
    return name


def _decode(value: Any, archive: zipfile.ZipFile, loaded: set[str]) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, loaded) for item in value]
    if not isinstance(value, dict):
        return value
    if "$tuple" in value:
        return tuple(_decode(value["$tuple"], archive, loaded))
    if entry := value.get("$bytes") or value.get("$array"):
        if entry in loaded:
            raise ValueError(f"{entry} is used twice")
        loaded.add(entry)
        content = archive.read(entry)
        return content if "$bytes" in value else np.load(io.BytesIO(content), allow_pickle=False)
    if "$part" in value:
        kind = _part_class(value.pop("$part"))
        return kind(**_decode(value, archive, loaded))
    return {key: _decode(item, archive, loaded) for key, item in value.get("$dict", value).items()}


def _part_class(name: str) -> type[Part]:
    if match := _PART_NAME.fullmatch(name):
        kind = getattr(importlib.import_module(f"automl.{match[1]}"), match[2], None)
        if isinstance(kind, type) and issubclass(kind, Part):
            return kind
    raise ValueError(f"{name!r} is not a part of a model")
