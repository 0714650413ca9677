"""Any number of an event loop's requests on one socket, with no background task to outlive them."""

from __future__ import annotations

import asyncio
import contextlib
from time import monotonic

import zmq

from rota_protocol.client.exchange import Exchange
from rota_protocol.client.sockets import Socket, try_send
from rota_protocol.messages.requests import Reply, decode_reply


class Multiplexer:
    def __init__(self, socket: Socket, loop: asyncio.AbstractEventLoop) -> None:
        self._socket, self._loop = socket, loop
        # None in a queue says that the socket takes messages again.
        self._inboxes: dict[bytes, asyncio.Queue[Reply | None]] = {}
        self._unsent: set[bytes] = set()
        loop.add_reader(socket.fileno(), self._deliver)

    @property
    def load(self) -> int:
        return len(self._inboxes)

    def detach(self) -> Socket:
        if not self._loop.is_closed():
            self._loop.remove_reader(self._socket.fileno())
        return self._socket

    async def carry(self, exchange: Exchange, channel: bytes) -> bytes:
        inbox = self._inboxes[channel] = asyncio.Queue[Reply | None]()
        try:
            while True:
                now = monotonic()
                if frame := exchange.frame_due(now):
                    if try_send(self._socket, frame):
                        exchange.sent(now)
                    else:
                        self._unsent.add(channel)
                # ZeroMQ's descriptor is edge-triggered, and a send can swallow the edge.
                self._deliver()
                patience_s = exchange.patience(now) if inbox.empty() else None
                reply = None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(patience_s):
                        reply = await inbox.get()
                if reply is not None and (answer := exchange.take(reply, monotonic())) is not None:
                    return answer
        finally:
            del self._inboxes[channel]
            self._unsent.discard(channel)

    def _deliver(self) -> None:
        while (events := int(self._socket.get(zmq.EVENTS))) & zmq.POLLIN:
            reply = decode_reply(self._socket.recv())
            if inbox := self._inboxes.get(reply.channel):
                inbox.put_nowait(reply)
        while self._unsent and events & zmq.POLLOUT:
            self._inboxes[self._unsent.pop()].put_nowait(None)
