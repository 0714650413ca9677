"""The PostgreSQL transport. A submit is stored directly, and any other request is left for a node to answer."""

from __future__ import annotations

import asyncio
import contextlib
import math
import queue
from collections.abc import Callable, Iterator
from time import monotonic

from rota_protocol.client.channels import Channel, Channels
from rota_protocol.client.pending_request import PendingRequest, Route
from rota_protocol.client.postgres import submit
from rota_protocol.client.postgres.database import Database
from rota_protocol.client.postgres.pool import Pool
from rota_protocol.client.postgres.relay import Call, Relay
from rota_protocol.client.transport import LONGEST_BLOCK_IN_JOB_S, PerProcess, haste
from rota_protocol.errors import Error, Unavailable
from rota_protocol.messages import requests
from rota_protocol.messages.requests import Reply, Request

_Inbox = Reply | Error
# How often a call whose time is up asks the relay whether an answer can still come.
_RECHECK_S = 0.05


class _Connections:
    def __init__(self, database: Database) -> None:
        self.channels = Channels()
        self.pool = Pool(database)
        self.relay = Relay(database)
        self.route = Route(database.location, self.relay.explain_no_node, is_relayed=True)


class PostgresTransport:
    def __init__(self, url: str, schema: str | None) -> None:
        database = Database(url, schema)
        self.schema = schema
        self._signatures = submit.Signatures()
        self._connections = PerProcess(lambda: _Connections(database))

    def call(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        if isinstance(request, requests.Submit | requests.GetParameters):
            return self._without_a_node(request, monotonic(), timeout_s, channel)
        longest_s = LONGEST_BLOCK_IN_JOB_S if request.caller else math.inf
        inbox = queue.SimpleQueue[_Inbox]()
        with self._relayed(request, timeout_s, wait_s, channel, inbox.put) as call:
            while True:
                with contextlib.suppress(queue.Empty):
                    reply = inbox.get(timeout=min(self._send(call, timeout_s), longest_s))
                    if (answer := _handle(call, reply)) is not None:
                        return answer

    async def call_async(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        if isinstance(request, requests.Submit | requests.GetParameters):
            called_at = monotonic()
            return await self._connections.get().pool.limit.on_a_thread(
                lambda: self._without_a_node(request, called_at, timeout_s, channel)
            )
        loop = asyncio.get_running_loop()
        inbox = asyncio.Queue[_Inbox]()

        def deliver(reply: _Inbox) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(inbox.put_nowait, reply)

        with self._relayed(request, timeout_s, wait_s, channel, deliver) as call:
            while True:
                sleep_s = self._send(call, timeout_s) if inbox.empty() else None
                try:
                    async with asyncio.timeout(sleep_s):
                        reply = await inbox.get()
                except TimeoutError:
                    continue
                if (answer := _handle(call, reply)) is not None:
                    return answer

    def close(self) -> None:
        connections = self._connections.get()
        connections.pool.close()
        connections.relay.close()

    def _without_a_node(
        self,
        request: requests.Submit | requests.GetParameters,
        called_at: float,
        timeout_s: float,
        channel: Channel | None,
    ) -> bytes:
        connections = self._connections.get()
        if isinstance(request, requests.GetParameters):
            requests.as_received(request)
            answer = connections.pool.call(
                request, submit.ask_for_signature(request.job), called_at, timeout_s
            )
            return requests.encode(submit.parameters_in(request.job, answer))
        channel = connections.channels.take(channel)
        try:
            channel.number(request)
            steps = self._signatures.submit(submit.checked(request))
            arguments = next(steps)
            while True:
                arguments = steps.send(connections.pool.call(request, arguments, called_at, timeout_s))
        except StopIteration as end:
            return bytes(end.value)
        finally:
            connections.channels.release(channel)

    @contextlib.contextmanager
    def _relayed(
        self,
        request: Request,
        timeout_s: float,
        wait_s: float | None,
        channel: Channel | None,
        deliver: Callable[[_Inbox], object],
    ) -> Iterator[Call]:
        connections = self._connections.get()
        # An id that is no number would fail the statement, and with it other callers' requests.
        requests.as_received(request)
        request.caller = None
        channel = connections.channels.take(channel)
        with contextlib.ExitStack() as exits:
            exits.callback(connections.channels.release, channel)
            pending = PendingRequest(
                request,
                channel,
                connections.route,
                monotonic(),
                timeout_s=timeout_s,
                wait_s=wait_s,
                calls_under_way=connections.channels.in_use,
            )
            call = Call(request, pending, deliver)
            exits.callback(connections.relay.withdraw, call)
            yield call

    def _send(self, call: Call, timeout_s: float) -> float:
        """Sends the request if that is due. Returns how long to wait for a reply, or raises if time is up."""
        relay, now = self._connections.get().relay, monotonic()
        if frame := call.pending.frame_to_send(now):
            relay.send(call, frame)
            call.pending.mark_sent(now)
        if now >= call.pending.wait_until and relay.has_outage(since=call.began):
            raise TimeoutError(f"timed out, and {relay.explain_no_node()}")
        left_s = (call.unsent_since or math.inf) + timeout_s - now
        look_at = call.pending.wait_until
        if (hurry := haste.get()) and (call.unsent_since or math.inf) < hurry.until:
            look_at = min(look_at, hurry.until)
            if now >= hurry.until and relay.has_no_node(since=call.began) and not hurry.node_is_starting():
                left_s = 0
        with contextlib.suppress(Unavailable):
            if left_s > 0:
                sleep_s = look_at - now if now < look_at else _RECHECK_S
                return min(call.pending.poll_timeout(now), left_s, sleep_s)
        # Only once it is withdrawn is it sure whether it was sent.
        relay.withdraw(call)
        raise call.pending.unavailable()


def _handle(call: Call, reply: _Inbox) -> bytes | None:
    if isinstance(reply, Error):
        raise reply
    return call.pending.handle_reply(reply, monotonic())
