"""Which node a call goes to, and which attempt makes it, when the caller does not say."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rota_protocol.client.transport import Transport


class Caller(Protocol):
    @property
    def token(self) -> str: ...


# Process-wide, not per context: the threads of a program that embeds a node submit to it too.
_enclosing: list[Transport] = []
_attempt: ContextVar[Caller | None] = ContextVar("rota_attempt", default=None)
# Threads that a job starts do not inherit its context, so a worker's only attempt is also kept here.
_sole_attempt: Caller | None = None
_is_loading = False


@contextlib.contextmanager
def enclosed_by(transport: Transport) -> Iterator[None]:
    _enclosing.append(transport)
    try:
        yield
    finally:
        _enclosing.remove(transport)


def enclosing() -> Transport | None:
    return _enclosing[-1] if _enclosing else None


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """A worker imports the app in here. A node that is starting answers nobody until that is over."""
    global _is_loading
    _is_loading = True
    try:
        yield
    finally:
        _is_loading = False


def is_loading_for(transport: Transport) -> bool:
    return _is_loading and transport is enclosing()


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
