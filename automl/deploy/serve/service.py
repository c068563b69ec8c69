"""Guards the routes, and replaces the model when its file is replaced."""

import hashlib
import hmac
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from starlette.types import Receive, Scope, Send

from automl.deploy.serve import build_app, refusal, too_large
from automl.errors import StorageError
from automl.model.file import load_model, model_file
from automl.model.interface import interface_of

POLL_SECONDS = 0.25
_THREADS = 4


class Service:
    """An ASGI application. A request stays with the model that was current when it arrived."""

    def __init__(
        self, path: Path | str, key: str, max_bytes: int, trust: bool, say: Callable[[str], None]
    ) -> None:
        self.path, self.max_bytes, self.trust, self.say = path, max_bytes, trust, say
        self._key_digest = hashlib.sha256(os.fsencode(key)).digest()
        self._pool = ThreadPoolExecutor(_THREADS, "automl-predict")
        self._seen = self._stamp()
        self._load()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        handler: Any = self._app
        if scope["type"] == "http" and scope["path"] != "/health":
            if not self._is_key(headers.get(b"authorization", b"")):
                message = "Send the key in the header `Authorization: Bearer KEY`."
                handler = refusal(401, message, **{"WWW-Authenticate": "Bearer"})
            elif int(headers.get(b"content-length", 0)) > self.max_bytes:
                handler = too_large(self.max_bytes)
        await handler(scope, receive, send)

    def _is_key(self, header: bytes) -> bool:
        scheme, _, key = header.partition(b" ")
        # Digests have one length, so the time taken does not tell the key's either.
        matches = hmac.compare_digest(hashlib.sha256(key.strip()).digest(), self._key_digest)
        return matches and scheme.lower() == b"bearer"

    def watch(self, stop: threading.Event) -> None:
        last = self._seen
        while not stop.wait(POLL_SECONDS):
            # A file that is still being copied changes from one look to the next.
            if (stamp := self._stamp()) == last and stamp != self._seen:
                self._seen = stamp
                self._reload()
            last = stamp

    def _reload(self) -> None:
        before = self._columns
        try:
            self._load()
        except Exception as error:
            self._health["stale"] = True
            self.say(f"Still serving model {self._health['model']}. {error}")
            return
        changed = "" if self._columns == before else " Its columns differ from the last one's."
        self.say(f"Now serving model {self._health['model']}.{changed}")

    def _stamp(self) -> tuple[int, ...]:
        try:
            stat = model_file(self.path).stat()
        except OSError:
            return ()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _load(self) -> None:
        model = load_model(self.path, self.trust)
        try:
            with model_file(self.path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise StorageError(f"Cannot read {self.path}: {error.strerror}.") from error
        health = {"status": "ok", "model": digest[:12], "stale": False}
        self._app = build_app(model, health, self._pool, self.max_bytes)
        self._health, self._columns = health, set(interface_of(model).schema.names)
