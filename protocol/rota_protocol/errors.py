"""The errors that Rota raises to its callers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota_protocol.messages.model import RunInfo


class Error(Exception):
    """The base of every error that Rota raises."""


class Unavailable(Error):
    """No node answered. `maybe_stored` says whether the request may have taken effect all the same."""

    def __init__(self, message: str, maybe_stored: bool = False) -> None:
        super().__init__(message)
        self.maybe_stored = maybe_stored


class Refused(Error):
    """The request was understood and not carried out; the message names the cause."""


class NotFound(Refused):
    """No run, job or group has that id or name."""


class Forbidden(Refused):
    """Only the node's owner may ask that."""


class RunEnded(Error):
    """A run ended without a result; `info` is its record."""

    def __init__(self, message: str, info: RunInfo | None = None) -> None:
        super().__init__(message)
        self.info = info


class RunFailed(RunEnded):
    """The run's last attempt failed."""


class RunCancelled(RunEnded):
    """The run was cancelled."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause that names the nearest known word, or nothing if none is near."""
    import difflib

    nearest = difflib.get_close_matches(word[:200], list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
