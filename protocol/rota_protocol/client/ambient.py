"""Which node a call goes to, and which attempt makes it, when the caller does not say."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Protocol

from rota_protocol.client.transport import Transport
from rota_protocol.system.home import PathLike, current_folder, find_socket


class Caller(Protocol):
    @property
    def token(self) -> str: ...


# This list is not a context variable, because all threads of a program that embeds a node submit to that node.
_transports: list[Transport] = []
_attempt: ContextVar[Caller | None] = ContextVar("rota_attempt", default=None)
# Threads that a job starts do not inherit its context, so a worker's only attempt is also kept here.
_sole_attempt: Caller | None = None
_is_loading = False


@contextlib.contextmanager
def use_transport(transport: Transport) -> Iterator[None]:
    _transports.append(transport)
    try:
        yield
    finally:
        _transports.remove(transport)


def current_transport() -> Transport | None:
    return _transports[-1] if _transports else None


def find_transport(
    home: PathLike | None = None, url: str | None = None, token: str | None = None, folder: str | None = None
) -> Transport:
    """`folder` is the project's, and stands in for the working folder."""
    if home is None and (transport := current_transport()):
        return transport
    if home is None and folder and not (os.getenv("ROTA_SOCKET") or os.getenv("ROTA_HOME")):
        home = os.path.join(folder, ".rota")
    given = None if home is None else os.fspath(home)
    socket = None if given else os.getenv("ROTA_SOCKET")
    named = given or socket or os.getenv("ROTA_HOME") or ""
    # Walking the folders costs more than a submit does, so what it finds is trusted for up to a second.
    return _cached_transport(
        given, int(time.monotonic()), socket, named, os.path.isabs(named) or current_folder()
    )


@functools.lru_cache(maxsize=64)
def _cached_transport(home: str | None, *cache_key: object) -> Transport:
    from rota_protocol.client.ipc import transport_to

    return transport_to(find_socket(home))


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Marks a worker's import of the app, during which a call to a starting node would never be answered."""
    global _is_loading
    _is_loading = True
    try:
        yield
    finally:
        _is_loading = False


def is_loading_for(transport: Transport) -> bool:
    return _is_loading and transport is current_transport()


def set_attempt(attempt: Caller | None, sole: bool) -> None:
    global _sole_attempt
    if sole:
        _sole_attempt = attempt
    else:
        _attempt.set(attempt)


def attempt() -> Caller | None:
    return _attempt.get() or _sole_attempt


def caller_token() -> str | None:
    """A program that a node started finds its token in the environment."""
    current = attempt()
    return current.token if current else _inherited_token


_inherited_token = os.environ.get("ROTA_CALLER")
