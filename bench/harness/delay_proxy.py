"""A TCP proxy on loopback that puts PostgreSQL some milliseconds away, and counts round trips.

It runs as a process of its own, so that a busy caller does not add to the delay. It ends with its standard input.
"""

import collections
import contextlib
import json
import select
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from typing import Self

_CHUNK_BYTES = 2**18
# Begins ReadyForQuery, which ends an answer. The server may send parts of one while the client is still writing.
_READY = b"Z\0\0\0\x05"


class DelayProxy:
    """Half of `round_trip_s` is added in each direction. Bandwidth is not limited."""

    def __init__(self, server_port: int, round_trip_s: float) -> None:
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.port: int = listener.getsockname()[1]
            command = [sys.executable, __file__, str(listener.fileno()), str(server_port), str(round_trip_s)]
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                bufsize=0,
            )

    def round_trips(self) -> dict[int, int]:
        """By the port of each client: how often it has sent something after a whole answer."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"?")
        return dict(json.loads(self._process.stdout.readline()))

    def close(self) -> None:
        self._process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(eq=False)
class _End:
    """One of a connection's two sockets. An empty chunk in `waiting` stands for the end of the stream."""

    socket: socket.socket
    client_port: int | None
    other: "_End" = field(init=False)
    waiting: collections.deque[tuple[float, bytes]] = field(default_factory=collections.deque)
    has_ended: bool = False
    was_answered: bool = True


class _Relay:
    def __init__(self, listener: socket.socket, server_port: int, round_trip_s: float) -> None:
        self._listener = listener
        self._server_port = server_port
        self._delay_s = round_trip_s / 2
        self._ends: dict[socket.socket, _End] = {}
        self._round_trips: collections.Counter[int] = collections.Counter()

    def run(self) -> None:
        control = sys.stdin.buffer
        while True:
            full = [end.socket for end in list(self._ends.values()) if not self._deliver(end)]
            due = [end.waiting[0][0] for end in self._ends.values() if end.waiting and end.socket not in full]
            timeout_s = max(0.0, min(due) - time.monotonic()) if due else None
            open_ends = [end.socket for end in self._ends.values() if not end.has_ended]
            full = [one for one in full if one in self._ends]
            # Only select sleeps for less than a millisecond.
            for source in select.select([control, self._listener, *open_ends], full, [], timeout_s)[0]:
                if source is self._listener:
                    self._accept()
                elif source is not control:
                    self._receive(self._ends[source])
                elif control.read1(1):
                    print(json.dumps(list(self._round_trips.items())), flush=True)
                else:
                    return

    def _accept(self) -> None:
        client, (_, port) = self._listener.accept()
        try:
            server = socket.create_connection(("127.0.0.1", self._server_port))
        except OSError:
            client.close()
            return
        near, far = _End(client, port), _End(server, None)
        near.other, far.other = far, near
        for end in (near, far):
            end.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.socket.setblocking(False)
            self._ends[end.socket] = end

    def _receive(self, end: _End) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = end.socket.recv(_CHUNK_BYTES)
        end.has_ended = not data
        if data and end.client_port is not None and end.was_answered:
            end.was_answered = False
            self._round_trips[end.client_port] += 1
        end.other.waiting.append((time.monotonic() + self._delay_s, data))

    def _deliver(self, end: _End) -> bool:
        """Sends what is due. False if the socket cannot take it yet."""
        while end.socket in self._ends and end.waiting and end.waiting[0][0] <= time.monotonic():
            due, data = end.waiting[0]
            try:
                sent = end.socket.send(data) if data else 0
            except BlockingIOError:
                return False
            except ConnectionError:
                sent = 0
            end.was_answered |= data[-6:-1] == _READY
            if not sent:
                for one in (end, end.other):
                    self._ends.pop(one.socket).socket.close()
            elif sent < len(data):
                end.waiting[0] = (due, data[sent:])
            else:
                end.waiting.popleft()
        return True


if __name__ == "__main__":
    _Relay(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), float(sys.argv[3])).run()
