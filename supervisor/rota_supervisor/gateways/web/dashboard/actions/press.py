"""One press of a button: how it reaches the node, and what is answered."""

from __future__ import annotations

import contextlib
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request, Response
from msgspec import Struct

from rota_protocol.client import conversions
from rota_protocol.client.channels import Channel
from rota_protocol.errors import Error, Unavailable
from rota_protocol.messages import requests
from rota_protocol.values.text import escape_controls
from rota_supervisor.gateways.web.api.json_bodies import read_body, reply
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard.links import Links

T = TypeVar("T")


class Outcome(Struct, omit_defaults=True):
    """It is worded in the past tense, so that it stays true while it is on the screen."""

    message: str
    link: str | None = None
    link_text: str | None = None


class Question(Struct):
    """On a yes, the script posts `body` to the same address."""

    question: str
    detail: str
    yes: str
    body: object


class ButtonPress:
    def __init__(self, request: Request, node: Node, once: str) -> None:
        self.node = node
        self.links = Links(request)
        self._request = request
        self._once = bytes.fromhex(once)

    async def read(self, kind: type[T]) -> T:
        return await read_body(self._request, kind, empty={})

    async def change(self, change: requests.Change, returns: type[T]) -> T:
        """Browsers and proxies resend a request whose connection broke. On the press's own channel it counts once."""
        under_way: set[bytes] = self._request.app.state.channels_under_way
        channel = Channel(self._once) if self._once else Channel()
        if channel.id in under_way:
            raise Unavailable("the node is still working on this", maybe_stored=True)
        change.guest = True
        under_way.add(channel.id)
        try:
            answer = await self.node.transport.call_async(change, self.node.timeout, None, channel)
        finally:
            under_way.discard(channel.id)
        return conversions.decode_answer(answer, returns)

    def done(self, message: str, link: str | None = None, link_text: str | None = None) -> Response:
        return reply(Outcome(escape_controls(message), link, link_text and escape_controls(link_text)))

    def done_to_run(self, message: str, run_id: int) -> Response:
        return self.done(message, self.links.run(run_id), f"Open run {run_id}")

    def ask(self, question: str, detail: str, yes: str, body: object) -> Response:
        return reply(Question(escape_controls(question), escape_controls(detail), yes, body))

    async def note_on_pause(self, run_id: int) -> str:
        """A sentence to add, if a run that was just put in line cannot start."""
        # The change has been made, so an error here must not pass for its refusal.
        with contextlib.suppress(Error):
            run = await self.node.run(run_id).info()
            return await self.note_on_pauses(run.job, run.key)
        return ""

    async def note_on_pauses(self, job: str | None, key: str | None) -> str:
        """The same, for the runs of that job or key."""
        with contextlib.suppress(Error):
            pauses = await self.node.pauses()
            has_pool = job and any(pause.pool for pause in pauses) and not job.startswith("rota.")
            pool = (await self.node.job(str(job)).info()).pool if has_pool else None
            named = {f"{kind} {name}" for kind, name in (("job", job), ("key", key), ("pool", pool)) if name}
            for pause in pauses:
                if str(pause) in named:
                    return f" Nothing starts while {pause} is paused."
        return ""


async def _press(
    request: Request, node: Node, once: Annotated[str, Query(pattern="^([0-9a-f]{32})?$")] = ""
) -> ButtonPress:
    return ButtonPress(request, node, once)


Press = Annotated[ButtonPress, Depends(_press)]
