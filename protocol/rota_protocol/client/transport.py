"""What a client needs of the way to its node."""

from __future__ import annotations

from typing import Protocol

from rota_protocol.client import ambient
from rota_protocol.home import PathLike, find_socket
from rota_protocol.requests import Request


class Transport(Protocol):
    """Each call returns the encoded answer. `wait_s` bounds a request that the node holds."""

    def call(self, request: Request, timeout_s: float, wait_s: float | None = None) -> bytes: ...

    async def call_async(self, request: Request, timeout_s: float, wait_s: float | None = None) -> bytes: ...

    def close(self) -> None: ...


def find_transport(home: PathLike | None) -> Transport:
    if home is None and (enclosing := ambient.enclosing()):
        return enclosing
    from rota_protocol.client.ipc import transport_to

    return transport_to(find_socket(home))
