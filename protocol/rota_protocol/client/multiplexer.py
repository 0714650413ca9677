"""Any number of an event loop's requests on one socket, with no background task to outlive them."""

from __future__ import annotations

import asyncio
import contextlib
from time import monotonic

import zmq

from rota_protocol.client.pending_request import PendingRequest
from rota_protocol.client.sockets import Socket, try_send
from rota_protocol.messages.requests import Reply, decode_reply


class Multiplexer:
    def __init__(self, socket: Socket, loop: asyncio.AbstractEventLoop) -> None:
        self._socket, self._loop = socket, loop
        # None in an inbox wakes a request that could not be sent, because the socket is writable again.
        self._inboxes: dict[bytes, asyncio.Queue[Reply | None]] = {}
        self._unsent: set[bytes] = set()
        loop.add_reader(socket.fileno(), self._deliver)

    @property
    def pending_count(self) -> int:
        return len(self._inboxes)

    def detach(self) -> Socket:
        if not self._loop.is_closed():
            self._loop.remove_reader(self._socket.fileno())
        return self._socket

    async def send_and_wait(self, pending: PendingRequest, channel: bytes) -> bytes:
        inbox = self._inboxes[channel] = asyncio.Queue[Reply | None]()
        try:
            while True:
                now = monotonic()
                if frame := pending.frame_to_send(now):
                    if try_send(self._socket, frame):
                        pending.mark_sent(now)
                    else:
                        self._unsent.add(channel)
                # ZeroMQ's descriptor is edge-triggered, and a send can consume the event of a waiting reply.
                self._deliver()
                timeout_s = pending.poll_timeout(now) if inbox.empty() else None
                reply = None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(timeout_s):
                        reply = await inbox.get()
                if reply is not None and (answer := pending.handle_reply(reply, monotonic())) is not None:
                    return answer
        finally:
            del self._inboxes[channel]
            self._unsent.discard(channel)

    def _deliver(self) -> None:
        while (events := int(self._socket.get(zmq.EVENTS))) & zmq.POLLIN:
            reply = decode_reply(self._socket.recv())
            if inbox := self._inboxes.get(reply.channel):
                inbox.put_nowait(reply)
            elif not reply.channel:
                for inbox in self._inboxes.values():
                    inbox.put_nowait(reply)
        while self._unsent and events & zmq.POLLOUT:
            self._inboxes[self._unsent.pop()].put_nowait(None)
