"""Limits on how many memory-hungry requests are served at once. The others wait."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import Request
from starlette.exceptions import HTTPException

_SMALL_BODY_BYTES = 2**16
_TURN_TIMEOUT_S = 30


class Turns:
    def __init__(self) -> None:
        self.large_bodies = asyncio.Semaphore(64)
        self.pages_of_runs = asyncio.Semaphore(8)


async def turn_for_body(request: Request) -> AsyncIterator[None]:
    headers = request.headers
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _SMALL_BODY_BYTES:
        async with turn(request.app.state.turns.large_bodies):
            yield
    else:
        yield


@contextlib.asynccontextmanager
async def turn(places: asyncio.Semaphore) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_TURN_TIMEOUT_S):
            await places.acquire()
    except TimeoutError:
        message = "the gateway has too many large requests; this one was not carried out"
        raise HTTPException(503, message, {"Retry-After": "1"}) from None
    try:
        yield
    finally:
        places.release()
