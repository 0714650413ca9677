"""The supervisor's own socket, which answers even while the scheduler is down: stop, reload and restart."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rota_protocol.errors import Unavailable
from rota_protocol.system.framed_socket import FramedSocket, FramedSocketState
from rota_protocol.system.home import Home, no_node_advice, reachable
from rota_supervisor.messages import Answer, Command

if TYPE_CHECKING:
    from rota_supervisor.tree.lock_and_sockets import LockAndSockets

# Further callers wait in the socket's backlog.
_MAX_CONNECTIONS = 256
# A socket that was deleted is made again within this time.
_REBIND_TIMEOUT_S = 3.0


class Control:
    def __init__(self, lock_and_sockets: LockAndSockets, on_hang_up: Callable[[int], None]) -> None:
        self._lock_and_sockets = lock_and_sockets
        self._on_hang_up = on_hang_up
        self.connections: list[FramedSocket[Command]] = []
        self._accept_at = 0.0

    def resume(self, connections: list[FramedSocketState]) -> None:
        self.connections = [FramedSocket.resume(state, Command) for state in connections]

    @property
    def has_room(self) -> bool:
        return len(self.connections) < _MAX_CONNECTIONS and time.monotonic() >= self._accept_at

    def commands(self) -> Iterator[tuple[FramedSocket[Command], Command]]:
        try:
            while self.has_room:
                self.connections.append(FramedSocket(self._lock_and_sockets.control.accept()[0], Command))
        except BlockingIOError:
            pass
        except OSError:  # with no descriptor left, the listener would stay readable and the loop would spin
            self._accept_at = time.monotonic() + 0.5
        for connection in self.connections:
            for command in connection.receive():
                yield connection, command
            if connection.ended:
                self._on_hang_up(connection.fileno())
                connection.close()
        self.connections = [connection for connection in self.connections if not connection.ended]

    def answer(self, askers: list[int], answer: Answer) -> None:
        for connection in self.connections:
            if connection.fileno() in askers:
                connection.send(answer)


def connect(home: Home) -> FramedSocket[Answer]:
    give_up_at = time.monotonic() + _REBIND_TIMEOUT_S
    while True:
        stream = socket.socket(socket.AF_UNIX)
        try:
            stream.connect(reachable(home.control))
        except OSError as error:
            stream.close()
            if isinstance(error, PermissionError):
                raise Unavailable(f"only the owner of {home.path} can control its node") from None
            if time.monotonic() > give_up_at or not home.is_held():
                advice = no_node_advice(str(home.path), "ROTA_HOME")
                raise Unavailable(f"no node is running in {home.path}; {advice}") from None
            time.sleep(0.05)
        else:
            return FramedSocket(stream, Answer)
