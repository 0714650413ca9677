"""Talking to the node about steps. An exchange yields requests and is sent their answers, for either client."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator
from typing import Any, TypeVar

from rota_protocol.client import ambient
from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.sync import Client
from rota_protocol.errors import Unavailable
from rota_protocol.messages import requests
from rota_protocol.messages.steps import Step, StepPage
from rota_workers.workflows.state import Workflow

T = TypeVar("T")
Exchange = Generator[tuple[requests.Request, Any], Any, T]

_PAUSE_S = 0.1


def drive(exchange: Exchange[T]) -> T:
    """It outwaits a scheduler or a store that is away. A step is known by its name, so asking twice is safe."""
    client, answer = Client.over(ambient.find_transport()), None
    while True:
        try:
            request, returns = exchange.send(answer)
        except StopIteration as stop:
            value: T = stop.value
            return value
        while True:
            with contextlib.suppress(Unavailable):
                answer = client.ask(request, returns)
                break
            time.sleep(_PAUSE_S)


async def drive_async(exchange: Exchange[T]) -> T:
    import asyncio

    client, answer = AsyncClient.over(ambient.find_transport()), None
    while True:
        try:
            request, returns = exchange.send(answer)
        except StopIteration as stop:
            value: T = stop.value
            return value
        while True:
            with contextlib.suppress(Unavailable):
                answer = await client.ask(request, returns)
                break
            await asyncio.sleep(_PAUSE_S)


def once(request: requests.Request, returns: type[T]) -> Exchange[T]:
    answer: T = yield request, returns
    return answer


def load(workflow: Workflow) -> None:
    if workflow.stored is None:
        with workflow.loading:
            drive(_load(workflow))


async def load_async(workflow: Workflow) -> None:
    if workflow.stored is None:
        async with workflow.loading_async:
            await drive_async(_load(workflow))


def _load(workflow: Workflow) -> Exchange[None]:
    stored: dict[tuple[str, int], Step] = {}
    after = 0
    while workflow.stored is None:
        page = yield from once(requests.ListSteps(id=workflow.attempt.id, after=after), StepPage)
        stored |= {(step.name, step.number): step for step in page.steps}
        if page.is_last:
            workflow.stored = stored
        else:
            after = page.steps[-1].position
