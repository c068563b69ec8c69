"""The routes of the HTTP service, for one model."""

import asyncio
import io
from concurrent.futures import Executor
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from automl.deploy.serve.messages import BadRequest, Messages, Refusal
from automl.model.base import Model
from automl.model.interface import interface_of

_SCHEMAS = "#/components/schemas/{model}"


def refusal(status: int, message: str, **headers: str) -> Response:
    return JSONResponse({"detail": [{"loc": [], "msg": message}]}, status, headers)


def too_large(max_bytes: int) -> Response:
    message = f"The body is over {max_bytes:,} bytes. Send fewer rows at a time."
    return refusal(413, message, Connection="close")


def build_app(model: Model, health: dict[str, Any], pool: Executor, max_bytes: int) -> FastAPI:
    """One model's routes. `health` is read at each request; the caller checks the API key."""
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
