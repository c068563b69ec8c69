"""Runs the service on a port."""

import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path

import uvicorn

from automl.errors import SettingsError
from automl.serve.service import Service
from automl.settings.serving import ServeOptions

KEY_VARIABLE = "AUTOML_API_KEY"
_SHUTDOWN_SECONDS = 10


def serve(path: Path | str, options: ServeOptions, trust: bool, say: Callable[[str], None]) -> None:
    """Answer until interrupted."""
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
