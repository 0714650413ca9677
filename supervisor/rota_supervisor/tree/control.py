"""The supervisor's own socket, which answers even while the scheduler is down: stop, reload and restart."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator

import msgspec

from rota_protocol.client.exchange import no_node_advice
from rota_protocol.errors import Unavailable
from rota_protocol.home import Home, reachable
from rota_protocol.link import Link
from rota_supervisor.messages import Answer, Command


class Control:
    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.links: list[Link[Command]] = []

    def commands(self) -> Iterator[tuple[Link[Command], Command]]:
        with contextlib.suppress(OSError):
            while True:
                self.links.append(Link(self.listener.accept()[0], Command))
        for link in self.links:
            try:
                commands = link.receive()
            except msgspec.DecodeError:
                commands, link.ended = [], True
            for command in commands:
                yield link, command
            if link.ended:
                link.close()
        self.links = [link for link in self.links if not link.ended]


def connect(home: Home) -> Link[Answer]:
    stream = socket.socket(socket.AF_UNIX)
    try:
        stream.connect(reachable(home.control))
    except OSError as error:
        stream.close()
        if isinstance(error, PermissionError):
            raise Unavailable(f"only the owner of {home.path} can control its node") from None
        raise Unavailable(f"no node is running in {home.path}; {no_node_advice(str(home.path))}") from None
    return Link(stream, Answer)
