"""JSON in and out, and its description for the OpenAPI document."""

from __future__ import annotations

import asyncio
import codecs
from typing import Any, TypeVar

import msgspec
from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rota_protocol.errors import Refused
from rota_protocol.jobs import options
from rota_protocol.values import codec

T = TypeVar("T")

MAX_BODY_BYTES = 2**20
_BODY_TIMEOUT_S = 30

# The schemas that the routes' descriptions refer to, by name.
SCHEMAS: dict[str, Any] = {}


class Problem(msgspec.Struct):
    """`maybe_stored` is true if the node did not answer, and may have carried out the request all the same."""

    error: str
    maybe_stored: bool = False


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(codec.jsonable(value)) + b"\n", status, headers, "application/json")


async def read_body(request: Request, kind: type[T], empty: object = None) -> T:
    """Whatever its Content-Type, as `curl -d` gives a wrong one. No body at all stands for `empty`."""
    data = (await bounded_body(request, MAX_BODY_BYTES)).removeprefix(codecs.BOM_UTF8)
    try:
        given = msgspec.json.decode(data) if data.strip() else empty
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(f"the body must be JSON in UTF-8: {error}") from None
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise Refused(f"the body: {options.explain(error)}"[:500]) from None


async def bounded_body(request: Request, max_bytes: int) -> bytes:
    too_large = HTTPException(413, f"the body is over the limit of {max_bytes // 2**20} MB")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            async for chunk in request.stream():
                data += chunk
                if len(data) > max_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive within {_BODY_TIMEOUT_S}s") from None
    return bytes(data)


def described(gives: Any, takes: Any = None, status: int = 200) -> dict[str, Any]:
    """A route's options. FastAPI reads only pydantic's models, and Rota's records are msgspec's."""
    responses: dict[int | str, Any] = {
        status: {"content": _content(gives)} if gives else {},
        "default": {"description": "An error", "content": _content(Problem)},
    }
    extra = {"requestBody": {"content": _content(takes)}} if takes else None
    return {"status_code": status, "responses": responses, "openapi_extra": extra, "response_class": Response}


def _content(kind: Any) -> dict[str, Any]:
    if isinstance(kind, str):
        return {kind: {"schema": {"type": "string"}}}
    (schema,), parts = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(parts)
    return {"application/json": {"schema": schema}}
