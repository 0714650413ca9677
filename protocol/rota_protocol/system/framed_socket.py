"""Typed messages over a stream socket: the supervisor's link to each child, and its control connections.

Unlike ZeroMQ, a stream is reliable for as long as it lasts and says when its other end has died. The two ends may be
of different versions, so a message of an unknown kind is skipped.
"""

from __future__ import annotations

import socket
from _thread import allocate_lock
from select import POLLIN, POLLOUT, poll
from typing import Any, Generic, TypeVar, get_args

import msgspec
from msgspec import Struct

T = TypeVar("T")

_LENGTH_BYTES = 4
_MAX_MESSAGE_BYTES = 256 * 2**20


class _Kind(Struct):
    type: str


class FramedSocketState(Struct):
    """What the next program needs to carry on with a link after an exec."""

    fd: int
    incoming: bytes
    outgoing: bytes


class FramedSocket(Generic[T]):
    """Never blocks unless asked to: what cannot be sent now waits for the next `flush`."""

    def __init__(self, stream: socket.socket, receives: Any) -> None:
        stream.setblocking(False)
        stream.set_inheritable(False)
        self._stream = stream
        self._decode = msgspec.msgpack.Decoder(receives).decode
        self._kinds = {kind.__struct_config__.tag for kind in get_args(receives) or [receives]}
        self._sending = allocate_lock()
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self.ended = False
        # The link ended because bytes arrived that are not a message. The peer may still be alive.
        self.is_garbled = False

    def state(self) -> FramedSocketState:
        return FramedSocketState(self.fileno(), bytes(self._incoming), bytes(self._outgoing))

    @classmethod
    def resume(cls, state: FramedSocketState, receives: Any) -> FramedSocket[T]:
        link = cls(socket.socket(fileno=state.fd), receives)
        link._incoming += state.incoming
        link._outgoing += state.outgoing
        return link

    def fileno(self) -> int:
        return self._stream.fileno()

    @property
    def has_backlog(self) -> bool:
        return bool(self._outgoing)

    def send(self, message: Struct) -> None:
        body = msgspec.msgpack.encode(message)
        with self._sending:
            self._outgoing += len(body).to_bytes(_LENGTH_BYTES) + body
        self.flush()

    def flush(self, block: bool = False) -> None:
        while self._outgoing:
            try:
                with self._sending:
                    del self._outgoing[: self._stream.send(self._outgoing)]
            except BlockingIOError:
                if not block:
                    return
                self._await(POLLOUT, None)
            except OSError:
                self._outgoing.clear()  # the peer is gone, which `receive` reports

    def receive(self) -> list[T]:
        while not self.ended and len(self._incoming) <= _LENGTH_BYTES + _MAX_MESSAGE_BYTES:
            try:
                chunk = self._stream.recv(2**16)
            except BlockingIOError:
                break
            except OSError:
                chunk = b""
            self._incoming += chunk
            self.ended = not chunk
        messages = []
        while len(self._incoming) >= (end := _LENGTH_BYTES + int.from_bytes(self._incoming[:_LENGTH_BYTES])):
            body = bytes(self._incoming[_LENGTH_BYTES:end])
            del self._incoming[:end]
            try:
                if msgspec.msgpack.decode(body, type=_Kind).type in self._kinds:
                    messages.append(self._decode(body))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                self.is_garbled = True
                break
        if self.is_garbled or (len(self._incoming) >= _LENGTH_BYTES and end > _MAX_MESSAGE_BYTES):
            self.is_garbled = self.ended = True
            self._incoming.clear()
        return messages

    def wait(self, timeout_s: float | None = None) -> list[T]:
        """The next messages; none if the peer is gone or silent for that long."""
        while not (messages := self.receive()) and not self.ended and self._await(POLLIN, timeout_s):
            pass
        return messages

    def _await(self, event: int, timeout_s: float | None) -> bool:
        poller = poll()
        poller.register(self._stream, event)
        return bool(poller.poll(None if timeout_s is None else timeout_s * 1000))

    def close(self) -> None:
        self.ended = True
        self._stream.close()
