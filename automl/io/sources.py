"""Fetches and unpacks a source to a local file, and names it without its credentials."""

import errno
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from automl.errors import AutoMLError, DataError, did_you_mean, listing, require_extra
from automl.files import bundled
from automl.io.limits import check_memory

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_CLOUDS = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
_WEB = ("http", "https")
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9]1AY&SY": "bz2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"PK\x03\x04": "zip",
}
_BLOCK_BYTES = 2**24
_TIMEOUT_SECONDS = 60


def describe_source(source: Any) -> str:
    """A name for messages and reports. A URL loses its user, password and query."""
    if not isinstance(source, str | os.PathLike):
        return "the table"
    text = os.fspath(source)
    # A URL that went through Path has lost one of its slashes.
    url = _URL.fullmatch(text) or re.fullmatch(r"([A-Za-z][\w+.-]+):/(.*[@?].*)", text)
    if url is None:
        return "standard input" if text == "-" else text
    # A query may hold "@", and a password any character at all.
    place = re.split(r"[?#;][\w.%-]+=", url[2])[0]
    if "@" not in place and re.match(r"[^/:\[]*:(?!\d+(/|$))", place):
        place = url[2]
    return f"{url[1]}://{re.split('[?#;]', place.rpartition('@')[2])[0]}"


def is_database(source: str) -> bool:
    url = _URL.fullmatch(source)
    return url is not None and url[1].lower() not in (*_WEB, *_CLOUDS, "file")


def reason(error: BaseException, source: str) -> str:
    """The first line of a library's message, without any secret of the URL."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    if url := _URL.fullmatch(source):
        user, _, rest = url[2].rpartition("@")
        secrets = [*re.split("[:@]", user), *re.findall(r"[?&;][^=&;]*=([^&;]+)", rest)]
        for secret in sorted(filter(None, {*secrets, *map(unquote, secrets)}), key=len)[::-1]:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text.splitlines()[0][:300].rstrip(".")


@contextmanager
def local_file(source: str, in_memory: bool) -> Iterator[tuple[Path, str]]:
    """Yield an uncompressed file with the source's content, and the suffix of its name.

    If the table is to be held `in_memory`, a download or unpacking stops once it cannot be.
    """
    name = describe_source(source)
    with ExitStack() as cleanup:

        def spool(stream: IO[bytes]) -> Path:
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "table"
            path.touch(0o600)
            with path.open("wb") as file:
                while block := stream.read(_BLOCK_BYTES):
                    file.write(block)
                    check_memory(file.tell() * in_memory, name)
                    if shutil.disk_usage(path).free < 4 * _BLOCK_BYTES:
                        raise OSError(errno.ENOSPC, "The disk is nearly full")
            return path

        try:
            path = None if source == "-" or _is_remote(source) else _find(source)
            inner_name = name if path is None else path.name
            if path is None or not (path.is_file() or path.is_dir()):
                with _open(source, path) as stream:
                    path = spool(stream)
            if path.is_file() and (compression := _compression(path)):
                with _unpack(path, compression, name) as (stream, member):
                    path, inner_name = spool(stream), member or PurePosixPath(inner_name).stem
        except AutoMLError:
            raise
        except Exception as error:  # each file system and codec has errors of its own
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise DataError(
                    f"There is no space for a copy of {name} in {tempfile.gettempdir()}. "
                    "Free some, or set TMPDIR to a folder on a larger disk."
                ) from None
            raise DataError(f"Cannot read {name}: {reason(error, source)}.") from None
        yield path, PurePosixPath(inner_name).suffix.lower()


def samples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("datasets").glob("*.csv"))}


def _is_remote(source: str) -> bool:
    return _URL.fullmatch(source) is not None and not source.startswith("file://")


def _find(source: str) -> Path:
    path = Path(unquote(source[7:]) if source.startswith("file://") else source).expanduser()
    if not path.is_file() and source in samples():
        return samples()[source]
    if path.exists():
        return path
    if re.fullmatch(r"[\w-]+", source):
        raise DataError(
            f"{source} is neither a file nor a sample.{did_you_mean(source, samples())}"
        )
    hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
    raise DataError(f"{describe_source(source)} does not exist.{hint * hint.endswith('?')}")


@contextmanager
def _open(source: str, pipe: Path | None) -> Iterator[IO[bytes]]:
    scheme = source.partition(":")[0].lower()
    if pipe is not None:
        with pipe.open("rb") as stream:
            yield stream
    elif source == "-":
        yield sys.stdin.buffer
    elif scheme in _WEB:
        with _download(source) as response:
            response.raw.decode_content = True
            yield response.raw
    else:
        require_extra("cloud", f"Reading {scheme}://", _CLOUDS[scheme])
        import fsspec

        try:
            with fsspec.open(source, "rb") as stream:
                yield stream
        except FileNotFoundError:
            raise DataError(f"{describe_source(source)} does not exist.") from None


def _download(url: str) -> Any:
    import requests

    try:
        response = requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS)
    except requests.RequestException as error:
        # Its message would quote the URL.
        problem = f"the request failed ({type(error).__name__})"
    else:
        if response.ok:
            return response
        problem = f"the server answered {response.status_code} {response.reason}"
        response.close()
    raise DataError(f"Cannot read {describe_source(url)}: {problem}.")


def _compression(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(16)
    found = next((kind for magic, kind in _COMPRESSIONS.items() if re.match(magic, start)), None)
    if found == "zip":
        with zipfile.ZipFile(path) as archive:
            if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
                return None  # a workbook
    return found


@contextmanager
def _unpack(path: Path, compression: str, name: str) -> Iterator[tuple[IO[bytes], str | None]]:
    """Yield the unpacked stream, and its own name if it has one."""
    if compression == "zip":
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", m)]
            if len(members) != 1:
                raise DataError(f"{name} holds {listing(members)}. Unpack it and name one file.")
            with archive.open(members[0]) as stream:
                yield stream, members[0]
    elif compression == "xz":
        import lzma  # some builds of Python lack it

        with lzma.open(path) as stream:
            yield stream, None
    else:
        with pa.input_stream(path, compression=compression) as stream:
            yield stream, None
