"""`/healthz`. Anyone may ask, so however many do, the scheduler has one such question at a time."""

from __future__ import annotations

import asyncio
import math
import time

from fastapi import APIRouter, Request, Response

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import Error
from rota_supervisor.gateways.web.api.json_bodies import reply

router = APIRouter(include_in_schema=False)

_ASK_EVERY_S = 0.5
_LEAST_TIMEOUT_S = 2.0
_LONGEST_TIMEOUT_S = 10.0
_SLOWNESS_LASTS_S = 60.0
_NO_ANSWER = "the scheduler does not answer"


class Probe:
    """A slow disk makes every answer late, so the timeout follows the slowest recent one."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = AsyncClient.over(client.transport, _LONGEST_TIMEOUT_S, guest=True)
        self._question: asyncio.Task[str | None] | None = None
        self._asked_at = -math.inf
        self._slowest_s = 0.0
        self._slowest_until = -math.inf

    async def fault(self) -> str | None:
        now = time.monotonic()
        question = self._question
        if not question or question.cancelled() or (question.done() and now > self._asked_at + _ASK_EVERY_S):
            self._asked_at = now
            question = self._question = asyncio.create_task(self._ask())
        if not question.done():
            timeout_s = _LEAST_TIMEOUT_S + (2 * self._slowest_s if now < self._slowest_until else 0.0)
            await asyncio.wait([question], timeout=self._asked_at + timeout_s - now)
        return question.result() if question.done() else _NO_ANSWER

    async def _ask(self) -> str | None:
        try:
            info = await self._client.status()
        except Error:
            return _NO_ANSWER
        now = time.monotonic()
        if now - self._asked_at > self._slowest_s or now > self._slowest_until:
            self._slowest_s = now - self._asked_at
            self._slowest_until = now + _SLOWNESS_LASTS_S
        # Its other problems do not stop the scheduler, and killing the node would not mend them.
        return "the store cannot be written" if info.store_error else None


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz(request: Request) -> Response:
    if fault := await request.app.state.health.fault():
        return reply({"status": "failing", "error": fault}, 503)
    return reply({"status": "ok"})
