"""Typed messages over a stream socket: the supervisor's line to each child and to the command line.

Unlike ZeroMQ, a stream is reliable for as long as it lasts and says when its other end has died.
"""

from __future__ import annotations

import select
import signal
import socket
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

T = TypeVar("T")

# Ignored by default and all but unused, so it disturbs neither users' handlers nor their children.
INTERRUPT_SIGNAL = signal.SIGURG
_LENGTH_BYTES = 4


class Launch(Struct, tag=True):
    """All that a new worker is told."""

    worker: str
    home: str
    folder: str
    app: str | None
    output_fd: int
    slots: int = 1
    max_runs: int | None = None
    max_memory: int | None = None
    log_level: str = "info"
    # Of the node that it belongs to; one that only inspects an app belongs to none.
    mark: str | None = None


class Quit(Struct, tag=True):
    pass


class Loaded(Struct, tag=True):
    functions: Raw


class LoadFailed(Struct, tag=True):
    error: str


class Link(Generic[T]):
    """Never blocks unless asked to: what cannot be sent now waits for the next `flush`."""

    def __init__(self, stream: socket.socket, receives: Any) -> None:
        stream.setblocking(False)
        stream.set_inheritable(False)
        self._stream = stream
        self._decode = msgspec.msgpack.Decoder(receives).decode
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self.ended = False

    def fileno(self) -> int:
        return self._stream.fileno()

    @property
    def has_backlog(self) -> bool:
        return bool(self._outgoing)

    def send(self, message: Struct) -> None:
        body = msgspec.msgpack.encode(message)
        self._outgoing += len(body).to_bytes(_LENGTH_BYTES) + body
        self.flush()

    def flush(self, block: bool = False) -> None:
        while self._outgoing:
            try:
                del self._outgoing[: self._stream.send(self._outgoing)]
            except BlockingIOError:
                if not block:
                    return
                self._await(select.POLLOUT, None)
            except OSError:
                self._outgoing.clear()  # the peer is gone, which `receive` reports

    def receive(self) -> list[T]:
        while not self.ended:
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
            messages.append(self._decode(body))
        return messages

    def wait(self, timeout_s: float | None = None) -> list[T]:
        """The next messages; none if the peer is gone or silent for that long."""
        while not (messages := self.receive()) and not self.ended and self._await(select.POLLIN, timeout_s):
            pass
        return messages

    def _await(self, event: int, timeout_s: float | None) -> bool:
        poller = select.poll()
        poller.register(self._stream, event)
        return bool(poller.poll(None if timeout_s is None else timeout_s * 1000))

    def close(self) -> None:
        self.ended = True
        self._stream.close()
