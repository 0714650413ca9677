"""Which node a call goes to, and which attempt makes it, when the caller does not say."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Protocol

from rota_protocol.client import locating
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.system.home import PathLike, current_folder


class Caller(Protocol):
    @property
    def token(self) -> str: ...


_VARIABLES = ("ROTA_SOCKET", "ROTA_HOME", "ROTA_URL", "ROTA_DATABASE", "ROTA_TOKEN")
# This list is not a context variable, because all threads of a program that embeds a node submit to that node.
_transports: list[Transport] = []
_attempt: ContextVar[Caller | None] = ContextVar("rota_attempt", default=None)
# Threads that a job starts do not inherit its context, so a worker's only attempt is also kept here.
_sole_attempt: Caller | None = None
_is_loading = False
# Each raises Refused while the project's real nodes must be left alone, as in a framework's tests.
default_node_guards: list[Callable[[], None]] = []


@contextlib.contextmanager
def use_transport(transport: Transport) -> Iterator[None]:
    _transports.append(transport)
    try:
        yield
    finally:
        _transports.remove(transport)


def current_transport() -> Transport | None:
    return _transports[-1] if _transports else None


def check_default(transport: Transport) -> None:
    """For a transport that the caller did not name. One that a test node or `rota.serve` set up is always allowed."""
    if transport not in _transports:
        for guard in default_node_guards:
            guard()


def find_transport(
    home: PathLike | None = None, url: str | None = None, token: str | None = None, folder: str | None = None
) -> Transport:
    """`folder` is the project's, and stands in for the working folder."""
    if url is not None:
        if home is not None:
            raise Refused("give home or url, not both")
        return locating.by_url(url, token)
    if home is None and (transport := current_transport()):
        return transport
    given = None if home is None else os.fspath(home)
    settings = tuple(map(os.environ.get, _VARIABLES))
    is_absolute = os.path.isabs(given or folder or settings[0] or settings[1] or "")
    # Walking the folders costs more than a submit does, so what it finds is trusted for up to a second.
    return _cached_transport(
        given, folder, token, int(time.monotonic()), settings, is_absolute or current_folder()
    )


@functools.lru_cache(maxsize=64)
def _cached_transport(
    home: str | None, folder: str | None, token: str | None, *cache_key: object
) -> Transport:
    return locating.by_named_home(home) if home else locating.by_environment(folder, token)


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
