"""uvicorn, with the limits that it lacks: on connections, on requests, and on clients that stall.

At the limit of connections, the one that has waited longest for its client makes room for a new one. Requests
may fill only a part of the connections, so there is always such a one, and `/healthz` always gets in.
"""

from __future__ import annotations

import asyncio
import contextlib
import resource
import socket
from typing import Any

import h11
import uvicorn
from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from rota_supervisor.gateways.process import SHUTDOWN_TIMEOUT_S
from rota_supervisor.gateways.web.api.json_bodies import Problem, reply

MAX_CONNECTIONS = 4096
MAX_UNSENT_BYTES = 64 * 2**20
HEADERS_TIMEOUT_S = 10.0
READER_TIMEOUT_S = 30.0

_LEAST_CONNECTIONS = 64
_LISTEN_QUEUE = 4096
_MAX_ACCEPTS_PER_TURN = 16
# For the process's own files, and for the four turns of the loop between an accept and the close that offsets it.
_SPARE_DESCRIPTORS = 64 + 4 * _MAX_ACCEPTS_PER_TURN


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        limit = _connection_limit()

        class Connection(_Connection):
            clients = _Clients(limit)

        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            # Small compared with the limit, or a burst of new connections would evict each other before they were
            # read.
            backlog=min(limit // _LEAST_CONNECTIONS, _MAX_ACCEPTS_PER_TURN),
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        super().__init__(config)

    def capture_signals(self) -> Any:
        return contextlib.nullcontext()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # asyncio takes `backlog` both for the kernel's queue and for how many it accepts at once.
        for listener in sockets or []:
            listener.listen(_LISTEN_QUEUE)
            # A client whose machine vanished during a `?wait` would otherwise keep its place.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)


def _connection_limit() -> int:
    """Also raises the soft limit on descriptors as far as that many need."""
    wanted = MAX_CONNECTIONS + _SPARE_DESCRIPTORS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (wanted if limit == resource.RLIM_INFINITY else min(limit, wanted) for limit in limits)
    if soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
    return max(hard - _SPARE_DESCRIPTORS, _LEAST_CONNECTIONS)


class _Clients:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.open: set[_Connection] = set()
        # Those that wait for their client to send headers or to read, with the longest wait first.
        self.stalled: dict[_Connection, asyncio.TimerHandle] = {}
        # Those that have a reply in memory which their client is slow to read, the oldest first.
        self.unsent_bytes: dict[_Connection, int] = {}
        self.requests = 0

    def has_room_for(self, scope: Scope) -> bool:
        """Requests that wait get less room, so that the cancel which would end their wait still gets in."""
        share = 3 / 4 if "wait" in QueryParams(scope["query_string"]) else 7 / 8
        return self.requests < share * self._limit or scope["path"].endswith("/healthz")

    def make_room(self) -> None:
        if len(self.open) > self._limit:
            next(iter(self.stalled)).drop()
        while len(self.unsent_bytes) > 1 and sum(self.unsent_bytes.values()) > MAX_UNSENT_BYTES:
            next(iter(self.unsent_bytes)).drop()


class _Connection(H11Protocol):
    clients: _Clients

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._app: ASGIApp = self.app
        self.app = self._serve
        self._requests = 0
        # With no high-water mark, `pause_writing` and `resume_writing` tell of every byte that waits.
        transport.set_write_buffer_limits(0)
        self.clients.open.add(self)
        self._restart_timeout()
        self.clients.make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        if self in self.clients.open:
            self.clients.unsent_bytes[self] = self.transport.get_write_buffer_size()
            self._restart_timeout()
            self.clients.make_room()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.clients.unsent_bytes.pop(self, None)
        self._restart_timeout()

    def send_400_response(self, msg: str) -> None:
        try:
            super().send_400_response(msg)
        except h11.LocalProtocolError:  # the request had been answered before its body went wrong
            self.transport.close()

    def drop(self) -> None:
        self._forget()
        self.transport.abort()

    def _forget(self) -> None:
        self.clients.open.discard(self)
        self.clients.unsent_bytes.pop(self, None)
        self._restart_timeout()

    def _restart_timeout(self) -> None:
        """No timeout runs while the client waits for us."""
        clients = self.clients
        if timeout := clients.stalled.pop(self, None):
            timeout.cancel()
        if self in clients.unsent_bytes:
            clients.stalled[self] = self.loop.call_later(READER_TIMEOUT_S, self._drop_unless_reading)
        elif self in clients.open and not self._requests:
            clients.stalled[self] = self.loop.call_later(HEADERS_TIMEOUT_S, self.drop)

    def _drop_unless_reading(self) -> None:
        if (left := self.transport.get_write_buffer_size()) < self.clients.unsent_bytes[self]:
            self.clients.unsent_bytes[self] = left
            self._restart_timeout()
        else:
            self.drop()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_closed(message: Message) -> None:
            if self.transport.is_closing():
                # uvicorn logs a traceback for a reply that follows its own 400, and an error for no reply.
                self.cycle.disconnected = True
            await send(message)

        app = self._app
        if not self.clients.has_room_for(scope):
            problem = Problem("the gateway has too many requests; this one was not carried out")
            app = reply(problem, 503, {"Retry-After": "1"})
        self._count(+1)
        try:
            await app(scope, receive, send_unless_closed)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._requests += change
        self.clients.requests += change
        self._restart_timeout()
