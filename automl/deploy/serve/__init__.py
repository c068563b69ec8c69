"""Serves a model over HTTP, and swaps in a new one when its file changes."""

import hashlib
import hmac
import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send

from automl.deploy.serve.app import build_app, refusal, too_large
from automl.errors import SettingsError, StorageError
from automl.model.file import load_model, model_file
from automl.model.interface import interface_of
from automl.settings import ServeOptions

KEY_VARIABLE = "AUTOML_API_KEY"
_SHUTDOWN_SECONDS = 10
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


def serve(path: Path | str, options: ServeOptions, trust: bool, say: Callable[[str], None]) -> None:
    """Serve a model file, or a run's model, until interrupted."""
    chosen = os.environ.get(KEY_VARIABLE, "").strip()
    key = chosen or secrets.token_urlsafe(32)
    service = Service(path, key, int(options.max_body_mb * 2**20), trust, say)
    stop = threading.Event()
    with _listen(options.host, options.port) as listener:
        host, port = listener.getsockname()[:2]
        if not chosen:
            say(f"{KEY_VARIABLE} is not set. This server's key, shown only now: {key}")
        if not ipaddress.ip_address(host).is_loopback:
            say("Other machines can connect, and plain HTTP shows the key: put TLS in front.")
        say(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
        threading.Thread(target=service.watch, args=[stop], daemon=True).start()
        config = uvicorn.Config(
            service,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        try:
            uvicorn.Server(config).run([listener])
        finally:
            stop.set()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {host}:{port}: {str(error.strerror).split(' (')[0]}. "
            "Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
