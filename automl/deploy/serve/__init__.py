"""Serves a model over HTTP: the routes, and the server that runs them."""

import asyncio
import io
import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from automl.deploy.serve.messages import BadRequest, Messages, Refusal
from automl.deploy.serve.service import Service
from automl.errors import SettingsError
from automl.model.base import Model
from automl.model.interface import interface_of
from automl.settings import ServeOptions

_SCHEMAS = "#/components/schemas/{model}"


def refusal(status: int, message: str, **headers: str) -> Response:
    return JSONResponse({"detail": [{"loc": [], "msg": message}]}, status, headers)


def too_large(max_bytes: int) -> Response:
    message = f"The body is over {max_bytes:,} bytes. Send fewer rows at a time."
    return refusal(413, message, Connection="close")


def build_app(model: Model, health: dict[str, Any], pool: Executor, max_bytes: int) -> FastAPI:
    """`health` is read at each request. The key is checked before this app is reached."""
    messages, metadata = Messages(interface_of(model)), model.metadata
    request_schema = messages.request.json_schema(ref_template=_SCHEMAS)
    row_schemas = request_schema.pop("$defs")
    # The documentation pages would load their scripts from another site.
    app = FastAPI(
        title="automl",
        version=health["model"],
        description=f"A {metadata.task} model.",
        docs_url=None,
        redoc_url=None,
    )

    @app.post(
        "/predict",
        response_model=messages.reply_type,
        responses={status: {"model": Refusal} for status in (401, 413, 422)},
        openapi_extra={
            "requestBody": {
                "required": True,
                "content": {"application/json": {"schema": request_schema}},
            },
            "security": [{"key": []}],
        },
    )
    async def predict(request: Request) -> Response:
        """Answers in the order of the request's rows, which errors count from 0."""
        body = io.BytesIO()
        try:
            async for piece in request.stream():
                body.write(piece)
                if body.tell() > max_bytes:  # sent in chunks, without a stated length
                    return too_large(max_bytes)
            # On a thread, so that a big batch holds up neither health checks nor small requests.
            reply = await asyncio.wrap_future(pool.submit(messages.reply, body.getvalue()))
        except BadRequest as error:
            return JSONResponse({"detail": error.problems}, 422)
        except ClientDisconnect:
            return refusal(400, "The request was not sent in full.")
        return Response(reply, media_type="application/json")

    @app.get("/health", response_model=dict[str, str | bool])
    async def check_health() -> Response:
        """Needs no key. `model` starts the file's SHA-256; `stale` says a newer one was refused."""
        return JSONResponse(health)

    components = app.openapi()["components"]
    components["schemas"] |= row_schemas
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return app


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
