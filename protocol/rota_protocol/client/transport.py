"""The interface between a client and its nodes, which ZeroMQ, PostgreSQL, HTTP and the test kit implement."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from time import monotonic
from typing import Generic, NamedTuple, Protocol, TypeVar

from rota_protocol.client.channels import Channel
from rota_protocol.errors import Unavailable
from rota_protocol.messages.requests import Request

T = TypeVar("T")

# A job in a thread notices an interrupt only between blocking calls.
LONGEST_BLOCK_IN_JOB_S = 0.1
# Enough for a `rota serve &` just before to have taken its lock.
STARTUP_TIMEOUT_S = 1.5


class Transport(Protocol):
    """Each call returns the encoded answer. `wait_s` limits a long poll.

    A gateway gives the `channel` of its own client, so that a request which that client resends takes effect once.
    """

    def call(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes: ...

    async def call_async(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes: ...

    def close(self) -> None: ...


class Haste(NamedTuple):
    """A call that begins before `until` gives up then, if the database says that it has no node."""

    until: float
    node_is_starting: Callable[[], bool]


haste: ContextVar[Haste | None] = ContextVar("rota_haste", default=None)


@contextlib.contextmanager
def in_haste(node_is_starting: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """For a command or a page, where a person waits. Its later calls last through a restart as any other does."""
    token = haste.set(Haste(monotonic() + STARTUP_TIMEOUT_S, node_is_starting))
    try:
        yield
    finally:
        haste.reset(token)


class PerProcess(Generic[T]):
    """A forked child makes its own. It keeps its parent's untouched, as closing those would end the parent's too."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        return self._made.get(pid) or self._made.setdefault(pid, self._make())


def unavailable(message: str, request: Request, was_sent: bool) -> Unavailable:
    if request.changes:
        message += " (the request may have been stored)" if was_sent else " (nothing was stored)"
    return Unavailable(message, was_sent and request.changes)
