"""The interface between a client and its node, which ZeroMQ and the test kit both implement."""

from __future__ import annotations

from typing import Protocol

from rota_protocol.messages.requests import Request


class Transport(Protocol):
    """Each call returns the encoded answer. `wait_s` limits a long poll."""

    def call(self, request: Request, timeout_s: float, wait_s: float | None = None) -> bytes: ...

    async def call_async(self, request: Request, timeout_s: float, wait_s: float | None = None) -> bytes: ...

    def close(self) -> None: ...
