"""`?wait=`: holding a reply until some runs or occurrences have ended."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request

from rota_protocol import times

T = TypeVar("T")

_HELP = "Hold the reply until the end: `true`, or at most for a duration such as `30s`."


async def _wait_s(wait: Annotated[str, Query(description=_HELP)] = "false") -> float:
    word = wait.lower()
    return math.inf if word in ("", "true") else 0.0 if word == "false" else times.seconds(wait, "wait")


WaitSeconds = Annotated[float, Depends(_wait_s)]


async def hold(
    request: Request, wait_s: float, things: Iterable[T], end_of: Callable[[T], Awaitable[object]]
) -> bool:
    """Whether all have ended. Gives up when time is up, the caller has left, or the gateway is closing."""

    async def all_ended() -> None:
        for thing in things:
            await end_of(thing)

    async def caller_left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.create_task(c) for c in (all_ended(), caller_left(), request.app.state.closing.wait())]
    try:
        done, _ = await asyncio.wait(
            tasks, timeout=None if wait_s == math.inf else wait_s, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        for task in tasks:
            task.cancel()
    # A wait that failed is only a wait cut short: what was asked for is stored, and the reply must say so.
    return tasks[0] in done and tasks[0].exception() is None
