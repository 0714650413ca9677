"""The scheduler's ZeroMQ sockets: frames into events, and effects into frames."""

from __future__ import annotations

import os
import resource
from typing import Any

import zmq

from rota_protocol import requests
from rota_protocol.requests import Garbled, Header, Problem, Reply
from rota_protocol.work import WORKER_PREFIX
from rota_supervisor.core.events import Asked, Event, Rang

Socket = zmq.Socket[bytes]

_MESSAGES_PER_TURN = 256
_BYTES_PER_TURN = 8 * 2**20
_MAX_UNDELIVERED = 64
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)


class Mailbox:
    """The supervisor owns the listening sockets, so clients of a restarting scheduler see only a pause."""

    def __init__(self, home_fd: int, shared_fd: int | None) -> None:
        # ZeroMQ aborts the process if it cannot accept a connection for want of descriptors.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2**20) if hard > 0 else 10_240, hard))
        self._context: zmq.Context[Socket] = zmq.Context()
        self._home = self._router(home_fd)
        self._sockets = [self._home] if shared_fd is None else [self._home, self._router(shared_fd)]
        self.fds = [socket.fileno() for socket in self._sockets]
        # Dispatches for workers that have not connected yet, or again.
        self.undelivered: dict[str, list[bytes]] = {}

    def _router(self, fd: int) -> Socket:
        socket = self._context.socket(zmq.ROUTER)
        socket.set(zmq.LINGER, 500)
        socket.set(zmq.ROUTER_MANDATORY, 1)
        socket.set(zmq.ROUTER_HANDOVER, 1)
        socket.set(zmq.SNDHWM, 100_000)
        # Above our own limit, so that most oversized requests get an answer and not just a dropped connection.
        socket.set(zmq.MAXMSGSIZE, 4 * requests.MAX_MESSAGE_BYTES)
        socket.set(zmq.USE_FD, fd)
        socket.bind(f"ipc://inherited-{fd}")
        return socket

    def has_mail(self) -> bool:
        """Ask before every sleep: the descriptors are edge-triggered, and a send can swallow the edge."""
        return any(int(socket.get(_EVENTS)) & _POLLIN for socket in self._sockets)

    def take(self) -> list[Event]:
        events: list[Event] = []
        for socket in self._sockets:
            size = 0
            for _ in range(_MESSAGES_PER_TURN):
                if size > _BYTES_PER_TURN or not int(socket.get(_EVENTS)) & _POLLIN:
                    break
                sender, body = socket.recv(), socket.recv(copy=False)
                size += len(body)
                if event := self._read(socket, sender, body):
                    events.append(event)
        return events

    def _read(self, socket: Socket, sender: bytes, body: zmq.Frame) -> Event | None:
        try:
            if body.more:
                while socket.recv(copy=False).more:
                    pass
                raise Garbled("a request is one frame, sent from a DEALER socket", Header())
            if socket is self._home and sender.startswith(WORKER_PREFIX):
                return Rang(sender[len(WORKER_PREFIX) :].decode(errors="replace"))
            request = requests.decode_request(body.bytes)
        except Garbled as error:
            reply = Reply(
                channel=error.header.channel[:32], seq=error.header.seq, error=Problem("refused", str(error))
            )
            _send(socket, sender, requests.encode(reply))
            return None
        if socket is not self._home and not _is_owner(body):
            request.guest = True
        return Asked((socket, sender), request)

    def reply(self, peer: Any, frame: bytes) -> None:
        """A client that is gone, or not reading, will ask again if it still cares."""
        _send(peer[0], peer[1], frame)

    def dispatch(self, worker: str, frame: bytes) -> None:
        if worker in self.undelivered or not _send(self._home, WORKER_PREFIX + worker.encode(), frame):
            waiting = self.undelivered.setdefault(worker, [])
            waiting.append(frame)
            del waiting[:-_MAX_UNDELIVERED]  # the core has taken those back long since

    def redeliver(self) -> None:
        undelivered, self.undelivered = self.undelivered, {}
        for worker, frames in undelivered.items():
            for frame in frames:
                self.dispatch(worker, frame)

    def close(self) -> None:
        self._context.destroy()


def _send(socket: Socket, peer: bytes, frame: bytes) -> bool:
    try:
        socket.send(peer, _MORE)
        socket.send(frame, _NOBLOCK)
    except zmq.ZMQError as error:
        if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
            raise
        return False
    return True


def _is_owner(frame: zmq.Frame) -> bool:
    """The kernel vouches for the address, which ends in uid, gid and pid."""
    try:
        return int(str(frame.get("Peer-Address")).split(":")[1]) in (0, os.geteuid())
    except (zmq.ZMQError, IndexError, ValueError):
        return False
