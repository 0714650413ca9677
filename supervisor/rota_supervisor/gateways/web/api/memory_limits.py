"""Limits on how many memory-hungry requests are served at once. The others wait."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import Request
from starlette.exceptions import HTTPException

_SMALL_BODY_BYTES = 2**16
_WAIT_TIMEOUT_S = 30


class Limits:
    def __init__(self) -> None:
        self.large_bodies = asyncio.Semaphore(64)
        self.large_frames = asyncio.Semaphore(2)
        self.pages_of_runs = asyncio.Semaphore(8)


def may_exceed(request: Request, size: int) -> bool:
    return "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > size


async def limit_large_body(request: Request) -> AsyncIterator[None]:
    if may_exceed(request, _SMALL_BODY_BYTES):
        async with limited(request.app.state.limits.large_bodies):
            yield
    else:
        yield


@contextlib.asynccontextmanager
async def limited(places: asyncio.Semaphore) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_WAIT_TIMEOUT_S):
            await places.acquire()
    except TimeoutError:
        message = "the gateway has too many large requests; this one was not carried out"
        raise HTTPException(503, message, {"Retry-After": "1"}) from None
    try:
        yield
    finally:
        places.release()
