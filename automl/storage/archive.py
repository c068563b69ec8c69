"""Stores fitted objects as JSON and plain arrays, so that opening a file runs no code."""

import dataclasses
import io
import json
import pkgutil
import types
import zipfile
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import IO, Any, ClassVar, Literal, Union, get_args, get_origin

import numpy as np

from automl.errors import AutoMLError, StorageError, untrusted
from automl.storage.migrations import FORMAT_1_TAGS, REPLACED, migrate, needs_upgrade, require_known
from automl.storage.registry import CLASSES, FORMAT_VERSION, tag_of

MANIFEST = "manifest.json"


class DamagedError(StorageError):
    """A stored file is cut, corrupted or not what its name says."""


class Component:
    """Base of every dataclass that may be stored. Only these are built when a file is opened.

    Fields hold JSON values, tuples, dicts with text keys, bytes, arrays of numbers or dates, and
    other components. Keep derived state in a `cached_property`. Each class needs a tag in
    `automl.storage.registry`, and its field names are part of the file format.
    """

    # Whether using the component can run code that the file chooses.
    needs_trust: ClassVar[bool] = False


def components_in(value: Any) -> Iterator[Component]:
    """Every component that would be stored with `value`."""
    if isinstance(value, Component):
        yield value
        value = stored_fields(value)
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, Component | dict | list | tuple):
            yield from components_in(item)


def stored_fields(component: Any) -> dict[str, Any]:
    return {f.name: getattr(component, f.name) for f in dataclasses.fields(component) if f.init}


def write_archive(file: Path | IO[bytes], manifest: dict[str, Any], compress: bool = False) -> None:
    """Write `manifest`, which may hold components, as one zip of JSON and array files."""
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    ) as archive:
        content = _encode({"format_version": FORMAT_VERSION, **manifest}, archive)
        _write(archive, MANIFEST, json.dumps(content).encode())


def read_archive(file: Path | IO[bytes], *keys: str, trust: bool = False) -> dict[str, Any]:
    """The named values in an archive's manifest; `a.b` is the field `b` of the value `a`."""
    name = file if isinstance(file, Path) else "The archive"
    try:
        with zipfile.ZipFile(file) as archive:
            _refuse_bomb(archive)
            decoder = _Decoder(archive, trust, name)
            content = json.loads(decoder.read(MANIFEST))
            if content["format_version"] > FORMAT_VERSION:
                raise needs_upgrade(name, f"format {content['format_version']}")
            return {key: decoder.decode(reduce(getitem, key.split("."), content)) for key in keys}
    except AutoMLError:
        raise
    except ModuleNotFoundError as error:
        raise needs_package(error) from error
    except OSError as error:
        raise StorageError(f"Cannot read {name}: {error.strerror or error}.") from error
    except Exception as error:
        raise damaged(name, error) from error


def needs_package(error: ModuleNotFoundError) -> StorageError:
    return StorageError(
        f"This model needs the package {error.name!r}. Install it, or the extra that brings it."
    )


def damaged(name: object, cause: object) -> DamagedError:
    reason = " ".join(str(cause).split())[:300]
    return DamagedError(f"{name} is damaged or is not an automl file: {reason}")


def _refuse_bomb(archive: zipfile.ZipFile) -> None:
    entries = archive.infolist()
    # Python unpacks the other methods without regard for the stated size.
    if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it uses an unusual compression")
    unpacked = sum(entry.file_size for entry in entries)
    assert archive.fp is not None
    packed = archive.fp.seek(0, io.SEEK_END)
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
        # A user's column may be called "$type".
        return {"$dict": items} if any(key.startswith("$") for key in items) else items
    if isinstance(value, bytes):
        return {"$bytes": _add(archive, "bin", value)}
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return {"$array": _add(archive, "npy", buffer.getvalue())}
    if isinstance(value, Component) and dataclasses.is_dataclass(value):
        tag, version = tag_of(type(value))
        return {"$type": tag, "$version": version, **_encode(stored_fields(value), archive)}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def _add(archive: zipfile.ZipFile, suffix: str, content: bytes) -> str:
    name = f"parts/{len(archive.filelist)}.{suffix}"
    _write(archive, name, content)
    return name


def _write(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    """Without a date, so that equal models give equal files."""
    archive.writestr(zipfile.ZipInfo(name), content, archive.compression, compresslevel=1)


@dataclasses.dataclass
class _Decoder:
    archive: zipfile.ZipFile
    trust: bool
    name: object
    used: set[str] = dataclasses.field(default_factory=set)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) if isinstance(item, list | dict) else item for item in value]
        if not isinstance(value, dict):
            return value
        if "$tuple" in value:
            return tuple(self.decode(value["$tuple"]))
        if "$bytes" in value:
            return self.read(value["$bytes"])
        if "$array" in value:
            return read_array(self.read(value["$array"]))
        if "$type" in value:
            return self._component(value.pop("$type"), value.pop("$version"), value)
        if "$part" in value:
            if (name := value.pop("$part")) not in FORMAT_1_TAGS:
                raise ValueError(f"{name!r} is not a part of a model")
            return self._component(FORMAT_1_TAGS[name], 0, value)
        return {key: self.decode(item) for key, item in value.get("$dict", value).items()}

    def read(self, entry: str) -> bytes:
        # Otherwise a small file could fill the memory with copies of one entry.
        if entry in self.used:
            raise ValueError(f"{entry} is used twice")
        self.used.add(entry)
        with self.archive.open(entry) as file:
            return file.read(self.archive.getinfo(entry).file_size)

    def _component(self, tag: str, version: int, fields: dict[str, Any]) -> Component:
        if tag in REPLACED:
            return pkgutil.resolve_name(f"automl.{REPLACED[tag]}")(**self.decode(fields))
        require_known(tag, version, self.name)
        kind = pkgutil.resolve_name(f"automl.{CLASSES[tag][1]}")
        if not issubclass(kind, Component):
            raise ValueError(f"{tag!r} is not a part of a model")
        if kind.needs_trust and not self.trust:
            raise untrusted("This model holds a custom estimator, and loading it can run code.")
        values = migrate(tag, version, self.decode(fields))
        for field in dataclasses.fields(kind):
            if field.name in values and not _has_type(values[field.name], field.type):
                raise ValueError(f"{tag}.{field.name} holds a value of the wrong type")
        return kind(**values)


def read_array(content: bytes) -> np.ndarray:
    """The array in a .npy file. `np.load` would allocate whatever its header asks for."""
    file = io.BytesIO(content)
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError("an array has an unknown format")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "biufmM" or not all(0 <= size < 2**31 for size in shape):
        raise ValueError(f"an array of {dtype} with shape {shape} cannot be part of a model")
    values = np.frombuffer(content, dtype, offset=file.tell()).copy()
    return values.reshape(shape, order="F" if fortran_order else "C")


def _has_type(value: Any, annotation: Any) -> bool:
    """Whether a value fits a type. Any number passes for another, and a list for a tuple."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, types.UnionType):
        return any(_has_type(value, each) for each in arguments)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if origin in (list, tuple):
        if not isinstance(value, list | tuple):
            return False
        if not arguments or (len(arguments) > 1 and arguments[1] is not ...):
            return True
        # One plain item stands for all of its type: a column may have 50,000 levels.
        samples = {
            id(item) if isinstance(item, list | tuple) else type(item): item for item in value
        }
        return all(_has_type(item, arguments[0]) for item in samples.values())
    if origin in (bool, int, float):
        return isinstance(value, int | float)
    return origin is Any or not isinstance(origin, type) or isinstance(value, origin)
