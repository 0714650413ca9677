"""Long polls: with `?wait=`, a reply is delayed until some runs or occurrences have ended."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request

from rota_protocol.values import times

T = TypeVar("T")

_HELP = "Hold the reply until the end: `true`, or at most for a duration such as `30s`."


async def _wait_s(wait: Annotated[str, Query(description=_HELP)] = "false") -> float:
    word = wait.lower()
    return math.inf if word in ("", "true") else 0.0 if word == "false" else times.seconds(wait, "wait")


async def _wait_s_by_default(wait: Annotated[str, Query(description=_HELP)] = "true") -> float:
    return await _wait_s(wait)


WaitSeconds = Annotated[float, Depends(_wait_s)]
WaitsByDefault = Annotated[float, Depends(_wait_s_by_default)]


class LongPolls:
    """The long polls that are waiting.

    Each has a future of its own, because a shared asyncio.Event would bind the app to the first loop that serves it.
    """

    def __init__(self) -> None:
        self.releases: set[asyncio.Future[None]] = set()

    def release_all(self) -> None:
        """For a gateway that is about to exit, so that those who wait get an answer first."""
        for release in self.releases:
            release.cancel()


async def wait_for_all(
    request: Request, wait_s: float, things: Iterable[T], end_of: Callable[[T], Awaitable[object]]
) -> bool:
    """Whether all have ended. Gives up when time is up, the caller has left, or the gateway is closing."""

    async def all_ended() -> None:
        for thing in things:
            await end_of(thing)

    async def caller_left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    long_polls: LongPolls = request.app.state.long_polls
    waiting, leaving = asyncio.create_task(all_ended()), asyncio.create_task(caller_left())
    long_polls.releases.add(leaving)
    try:
        timeout_s = None if wait_s == math.inf else wait_s
        done, _ = await asyncio.wait(
            [waiting, leaving], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        long_polls.releases.discard(leaving)
        waiting.cancel()
        leaving.cancel()
    # A wait that failed is only a wait cut short: what was asked for is stored, and the reply must say so.
    return waiting in done and waiting.exception() is None
