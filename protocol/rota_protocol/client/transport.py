"""What a client needs of the way to its node."""

from __future__ import annotations

import functools
import os
import time
from typing import Protocol

from rota_protocol.client import ambient
from rota_protocol.home import PathLike, current_folder, find_socket
from rota_protocol.requests import Request


class Transport(Protocol):
    """Each call returns the encoded answer. `wait_s` bounds a request that the node holds."""

    def call(self, request: Request, timeout_s: float, wait_s: float | None = None) -> bytes: ...

    async def call_async(self, request: Request, timeout_s: float, wait_s: float | None = None) -> bytes: ...

    def close(self) -> None: ...


def find_transport(home: PathLike | None) -> Transport:
    if home is None and (enclosing := ambient.enclosing()):
        return enclosing
    given = None if home is None else os.fspath(home)
    socket = None if given else os.getenv("ROTA_SOCKET")
    named = given or socket or os.getenv("ROTA_HOME") or ""
    # Walking the folders costs more than a submit does, so what it finds is trusted for up to a second.
    return _look_up(given, int(time.monotonic()), socket, named, os.path.isabs(named) or current_folder())


@functools.lru_cache(maxsize=64)
def _look_up(home: str | None, *circumstances: object) -> Transport:
    from rota_protocol.client.ipc import transport_to

    return transport_to(find_socket(home))
