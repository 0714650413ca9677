"""The scheduler's ZeroMQ sockets: frames into events, and effects into frames."""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

import zmq

from rota_protocol.messages import requests
from rota_protocol.messages.requests import AskToSend, Garbled, Header, Problem, Reply, Request
from rota_protocol.messages.work import WORKER_PREFIX
from rota_supervisor.core.events import Asked, Event, WorkerNotified
from rota_supervisor.scheduler.uploads import WAIT, Uploads

Socket = zmq.Socket[bytes]

_MESSAGES_PER_TURN = 512
_BYTES_PER_TURN = 8 * 2**20
_MAX_UNDELIVERED = 64
# Replies above the first size are counted until ZeroMQ has written them, and wait their turn past the second.
_LARGE_REPLY_BYTES = 64 * 1024
_UNWRITTEN_BYTES = 32 * 2**20
# A client that has not read a reply in this time holds up only its own further ones.
_READ_WITHIN_S = 2.0
_POLLIN = int(zmq.POLLIN)
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)


class _Unwritten(NamedTuple):
    peer: object
    size: int
    since: float
    tracker: zmq.MessageTracker


class Mailbox:
    """The supervisor owns the listening sockets, so clients of a restarting scheduler see only a pause."""

    def __init__(self, home_fd: int, shared_fd: int | None) -> None:
        self._context: zmq.Context[Socket] = zmq.Context()
        self._home = self._router(home_fd)
        self._sockets = [self._home] if shared_fd is None else [self._home, self._router(shared_fd)]
        self._polled = [(socket, _POLLIN) for socket in self._sockets]
        self.fds = [socket.fileno() for socket in self._sockets]
        # Dispatches for workers that have not connected yet, or again.
        self.undelivered: dict[str, list[bytes]] = {}
        self._uploads = Uploads()
        self._unwritten: list[_Unwritten] = []

    def _router(self, fd: int) -> Socket:
        socket = self._context.socket(zmq.ROUTER)
        socket.set(zmq.LINGER, 500)
        socket.set(zmq.ROUTER_MANDATORY, 1)
        socket.set(zmq.ROUTER_HANDOVER, 1)
        socket.set(zmq.SNDHWM, 50_000)
        socket.set(zmq.RCVHWM, _MESSAGES_PER_TURN)
        # Above our own limit, so that most oversized requests get an answer and not just a dropped connection.
        socket.set(zmq.MAXMSGSIZE, 4 * requests.MAX_MESSAGE_BYTES)
        socket.set(zmq.USE_FD, fd)
        socket.bind(f"ipc://inherited-{fd}")
        return socket

    def has_mail(self) -> bool:
        """Ask before every sleep: the descriptors are edge-triggered, and a send can swallow the edge."""
        return bool(zmq.zmq_poll(self._polled, 0))

    def take(self) -> list[Event]:
        events: list[Event] = []
        for socket in self._sockets:
            size = 0
            polled = [(socket, _POLLIN)]
            for _ in range(_MESSAGES_PER_TURN):
                if size > _BYTES_PER_TURN or not zmq.zmq_poll(polled, 0):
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
                return WorkerNotified(sender[len(WORKER_PREFIX) :].decode(errors="replace"))
            request = requests.decode_request(body.bytes)
        except Garbled as error:
            _send(socket, sender, _declined(error.header, Problem("refused", str(error))))
            return None
        if isinstance(request, AskToSend):
            self._uploads.note_question((socket, sender), request)
            return None
        if len(body) > requests.LARGE_BYTES:
            self._uploads.note_arrival(request)
        if socket is not self._home and not _is_owner(body):
            request.guest = True
        return Asked((socket, sender), request)

    def reply(self, peer: Any, frame: bytes) -> None:
        """A client that is gone, or not reading, will ask again if it still cares."""
        if len(frame) <= _LARGE_REPLY_BYTES:
            _send(peer[0], peer[1], frame)
            return
        now = time.monotonic()
        self._unwritten = [one for one in self._unwritten if not one.tracker.done]
        ahead = (one.size for one in self._unwritten if one.peer == peer or now < one.since + _READ_WITHIN_S)
        if sum(ahead) > _UNWRITTEN_BYTES:
            _send(peer[0], peer[1], _declined(requests.decode_reply(frame), WAIT))
            return
        tracked = zmq.Frame(frame, track=True, copy=False)
        if _send(peer[0], peer[1], tracked) and tracked.tracker:
            self._unwritten.append(_Unwritten(peer, len(frame), now, tracked.tracker))

    def answer_uploads(self) -> None:
        for asked, answer in self._uploads.answers(time.monotonic()):
            self.reply(asked.peer, _declined(asked.request, answer))

    def dispatch(self, worker: str, frame: bytes) -> None:
        if worker in self.undelivered or not _send(self._home, WORKER_PREFIX + worker.encode(), frame):
            waiting = self.undelivered.setdefault(worker, [])
            waiting.append(frame)
            # The core has long since revoked the claims of older dispatches, so they can be dropped.
            del waiting[:-_MAX_UNDELIVERED]

    def redeliver(self) -> None:
        undelivered = self.undelivered
        self.undelivered = {}
        for worker, frames in undelivered.items():
            for frame in frames:
                self.dispatch(worker, frame)

    def close(self) -> None:
        self._context.destroy()


def _declined(asked: Header | Request | Reply, problem: Problem) -> bytes:
    return requests.encode(Reply(channel=asked.channel[:32], seq=asked.seq, error=problem))


def _send(socket: Socket, peer: bytes, frame: bytes | zmq.Frame) -> bool:
    try:
        socket.send(peer, _MORE)
        socket.send(frame, _NOBLOCK)
    except zmq.ZMQError as error:
        if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
            raise
        return False
    return True


def _is_owner(frame: zmq.Frame) -> bool:
    """Whether the sender is root or the node's own account.

    ZeroMQ gets the address from the kernel, and it ends in uid, gid and pid.
    """
    try:
        return int(str(frame.get("Peer-Address")).split(":")[1]) in (0, os.geteuid())
    except (zmq.ZMQError, IndexError, ValueError):
        return False
