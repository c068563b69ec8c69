"""Stores fitted objects as JSON and plain arrays, so that opening a file runs no code."""

import dataclasses
import importlib
import io
import json
import re
import zipfile
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from automl.errors import AutoMLError, StorageError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_PART_NAME = re.compile(
    r"((?:data|families|leaderboard|metrics|model|series|tasks)(?:\.[a-z]\w*)+):(\w+)"
)


class Part:
    """Base of every dataclass that may be stored. Only these are built when a file is opened.

    Fields hold JSON values, tuples, dicts with text keys, bytes, arrays of numbers or dates, and
    other parts. Keep derived state in a `cached_property`. The module, class and field names are
    part of the file format.
    """

    # Whether using the part can run code that the file chooses.
    needs_trust: ClassVar[bool] = False


def write_archive(file: Path | IO[bytes], manifest: dict[str, Any]) -> None:
    """Write `manifest`, which may hold parts, as one zip of JSON and array files."""
    with zipfile.ZipFile(file, "w") as archive:
        content = _encode({"format_version": FORMAT_VERSION, **manifest}, archive)
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(content))


def read_archive(file: Path | IO[bytes], *keys: str, trust: bool = False) -> dict[str, Any]:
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
            decoder = _Decoder(archive, trust)
            return {key: decoder.decode(content[key]) for key in keys}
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
        stored = [field.name for field in dataclasses.fields(value) if field.init]
        fields = {name: getattr(value, name) for name in stored}
        name = f"{kind.__module__.removeprefix('automl.')}:{kind.__name__}"
        return {"$part": name, **_encode(fields, archive)}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def _add(archive: zipfile.ZipFile, suffix: str, content: bytes) -> str:
    name = f"parts/{len(archive.filelist)}.{suffix}"
    archive.writestr(zipfile.ZipInfo(name), content)
    return name


@dataclasses.dataclass
class _Decoder:
    archive: zipfile.ZipFile
    trust: bool
    used: set[str] = dataclasses.field(default_factory=set)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) if isinstance(item, list | dict) else item for item in value]
        if not isinstance(value, dict):
            return value
        if "$tuple" in value:
            return tuple(self.decode(value["$tuple"]))
        if "$bytes" in value:
            return self._read(value["$bytes"])
        if "$array" in value:
            return np.load(io.BytesIO(self._read(value["$array"])), allow_pickle=False)
        if "$part" in value:
            kind = self._part_class(value.pop("$part"))
            return kind(**self.decode(value))
        return {key: self.decode(item) for key, item in value.get("$dict", value).items()}

    def _read(self, entry: str) -> bytes:
        # Otherwise a small file could fill the memory with copies of one entry.
        if entry in self.used:
            raise ValueError(f"{entry} is used twice")
        self.used.add(entry)
        return self.archive.read(entry)

    def _part_class(self, name: str) -> type[Part]:
        match = _PART_NAME.fullmatch(name)
        kind = match and getattr(importlib.import_module(f"automl.{match[1]}"), match[2], None)
        if not (isinstance(kind, type) and issubclass(kind, Part)):
            raise ValueError(f"{name!r} is not a part of a model")
        if kind.needs_trust and not self.trust:
            raise StorageError(
                "This model holds a custom estimator, and loading it can run code. "
                "If you trust its source, pass --trust (in Python, trust=True)."
            )
        return kind
