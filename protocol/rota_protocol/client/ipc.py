"""The ZeroMQ transport. A socket serves one thread or event loop at a time, and never crosses a fork."""

from __future__ import annotations

import math
import os
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import zmq

from rota_protocol.client.channels import Channel, Channels
from rota_protocol.client.pending_request import PendingRequest, Route
from rota_protocol.client.sockets import Socket, dealer, try_send
from rota_protocol.client.transport import LONGEST_BLOCK_IN_JOB_S
from rota_protocol.messages.requests import Request, decode_reply
from rota_protocol.system.home import no_node_advice

if TYPE_CHECKING:
    import asyncio

    from rota_protocol.client.multiplexer import Multiplexer

_MAX_IDLE_SOCKETS = 16
_PROMPT_REPLY_MS = 50
_POLLIN, _POLLOUT = int(zmq.POLLIN), int(zmq.POLLOUT)
_transports: dict[Path, IpcTransport] = {}


def transport_to(path: Path) -> IpcTransport:
    """Clients of one node share their sockets, so making a client per web request costs and leaks nothing."""
    return _transports.get(path) or _transports.setdefault(path, IpcTransport(path))


class IpcTransport:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._route = Route(str(path), lambda: _explain_no_node(str(path)))
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: list[Socket] = []
        self._channels = Channels()
        self._multiplexers: dict[asyncio.AbstractEventLoop, Multiplexer] = {}

    def _take_channel(self, given: Channel | None) -> Channel:
        if self._pid != os.getpid():
            self._reset()
        return self._channels.take(given)

    def _pending(
        self, request: Request, channel: Channel, timeout_s: float, wait_s: float | None
    ) -> PendingRequest:
        return PendingRequest(
            request,
            channel,
            self._route,
            monotonic(),
            timeout_s=timeout_s,
            wait_s=wait_s,
            calls_under_way=self._channels.in_use,
        )

    def _take_socket(self) -> Socket:
        try:
            return self._idle.pop()
        except IndexError:
            socket = dealer(self.path)
            socket.set(zmq.RCVTIMEO, _PROMPT_REPLY_MS)
            return socket

    def _release_socket(self, socket: Socket) -> None:
        if len(self._idle) < _MAX_IDLE_SOCKETS:
            self._idle.append(socket)
        else:
            socket.close()

    def call(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        channel = self._take_channel(channel)
        socket = self._take_socket()
        try:
            pending = self._pending(request, channel, timeout_s, wait_s)
            longest_poll_s = LONGEST_BLOCK_IN_JOB_S if request.caller else math.inf
            while (answer := _send_and_poll(pending, socket, longest_poll_s)) is None:
                pass
            return answer
        finally:
            self._channels.release(channel)
            self._release_socket(socket)

    async def call_async(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        import asyncio

        from rota_protocol.client.multiplexer import Multiplexer

        channel = self._take_channel(channel)
        loop = asyncio.get_running_loop()
        if loop not in self._multiplexers:
            self._multiplexers[loop] = Multiplexer(self._take_socket(), loop)
        multiplexer = self._multiplexers[loop]
        try:
            pending = self._pending(request, channel, timeout_s, wait_s)
            return await multiplexer.send_and_wait(pending, channel.id)
        finally:
            self._channels.release(channel)
            if not multiplexer.pending_count:
                self._release_socket(self._multiplexers.pop(loop).detach())

    def close(self) -> None:
        """Closes the idle sockets; a later call opens new ones."""
        idle, self._idle = self._idle, []
        for socket in idle:
            socket.close()


def _send_and_poll(pending: PendingRequest, socket: Socket, longest_poll_s: float) -> bytes | None:
    now = monotonic()
    events = _POLLIN
    if frame := pending.frame_to_send(now):
        if not try_send(socket, frame):
            events |= _POLLOUT
        else:
            pending.mark_sent(now)
            # Most replies are prompt, and a blocking read saves the system calls of a poll.
            try:
                return pending.handle_reply(decode_reply(socket.recv()), monotonic())
            except zmq.Again:
                return None
    ready = zmq.zmq_poll([(socket, events)], math.ceil(min(pending.poll_timeout(now), longest_poll_s) * 1000))
    if ready and ready[0][1] & _POLLIN:
        return pending.handle_reply(decode_reply(socket.recv()), monotonic())
    return None


def _explain_no_node(path: str) -> str:
    if _is_forbidden(path):
        return f"permission denied for {path}; its owner can admit others with `socket_group`"
    return f"no node is running at {path}; {no_node_advice(os.path.dirname(path))}"


def _is_forbidden(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.W_OK, effective_ids=True)
