"""The route for Rota's own clients. It carries the protocol's frames, so values arrive as they were sent."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from msgspec import Raw
from starlette.exceptions import HTTPException

from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.channels import Channel
from rota_protocol.errors import Refused, Unavailable
from rota_protocol.messages import requests
from rota_protocol.messages.requests import LongPoll, Problem, Reply
from rota_supervisor.gateways.web.api import json_bodies, long_poll, memory_limits
from rota_supervisor.gateways.web.context import Node

router = APIRouter(tags=["node"])

_LONGEST_HOLD_S = 60.0


@router.post("/call", **json_bodies.described(requests.MEDIA_TYPE, requests.MEDIA_TYPE))
async def call(request: Request, node: Node, timeout: Annotated[float, Query(ge=0, le=600)] = 10) -> Response:
    """One frame of Rota's protocol. `timeout` is how long to wait for the node, in seconds."""
    async with _room_for(request):
        asked = requests.decode_request(await json_bodies.bounded_body(request, requests.MAX_MESSAGE_BYTES))
        if not isinstance(asked, LongPoll):
            reply = await _forward(request, node, asked, timeout)
    if isinstance(asked, LongPoll):
        reply = await _forward_long_poll(request, node, asked, timeout)
    return Response(requests.encode(reply), media_type=requests.MEDIA_TYPE)


@contextlib.asynccontextmanager
async def _room_for(request: Request) -> AsyncIterator[None]:
    is_large = memory_limits.may_exceed(request, json_bodies.MAX_BODY_BYTES)
    async with (
        memory_limits.limited(request.app.state.limits.large_frames) if is_large else contextlib.nullcontext()
    ):
        yield


async def _forward(request: Request, node: AsyncClient, asked: requests.Request, timeout_s: float) -> Reply:
    reply = Reply(channel=asked.channel, seq=asked.seq)
    asked.guest, asked.caller = True, None
    # The client's own channel makes a change take effect once, through whichever gateway it is resent.
    channel = Channel(asked.channel, asked.seq - 1) if asked.changes and asked.channel else None
    under_way: set[bytes] = request.app.state.channels_under_way
    if channel and channel.id in under_way:
        raise Unavailable("an earlier copy of this request is still being served", maybe_stored=True)
    under_way.update([channel.id] if channel else [])
    try:
        if isinstance(asked, requests.AskToSend):
            raise Refused("over HTTP, a large request is sent without asking")
        wait_s = min(asked.hold, _LONGEST_HOLD_S) if isinstance(asked, LongPoll) else None
        reply.value = Raw(await node.transport.call_async(asked, timeout_s, wait_s, channel))
    except Refused as refusal:
        reply.error = requests.problem_of(refusal)
    except TimeoutError as error:
        reply.error = Problem("pending", str(error))
    finally:
        under_way.difference_update([channel.id] if channel else [])
    return reply


async def _forward_long_poll(request: Request, node: AsyncClient, asked: LongPoll, timeout_s: float) -> Reply:
    outcomes: list[Reply | Unavailable] = []

    async def forward(one: LongPoll) -> None:
        try:
            outcomes.append(await _forward(request, node, one, timeout_s))
        except Unavailable as error:
            outcomes.append(error)

    if not await long_poll.wait_for_all(request, math.inf, [asked], forward):
        raise HTTPException(503, "the gateway is closing")
    if isinstance(outcomes[0], Unavailable):
        raise outcomes[0]
    return outcomes[0]
