"""The errors that Rota raises to its callers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota_protocol.messages.model import RunInfo

_CELERY_OPTIONS = {
    "countdown": "job.options(delay=...)",
    "eta": "job.options(at=...)",
    "queue": "the job's pool",
    "bind": "rota.current() inside the job",
    "autoretry_for": "the job's retry_on, with retries",
    "rate_limit": "the job's rate, which counts over all workers",
    "max_retries": "the job's retries",
    "retry_backoff": "the job's backoff",
    "soft_time_limit": "the job's timeout",
    "time_limit": "the job's timeout and kill_after",
}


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

    known = list(known)
    # The options of a job and those of a submit both have `priority`.
    if word in _CELERY_OPTIONS and "priority" in known:
        return f"; for Celery's {word}, use {_CELERY_OPTIONS[word]}"
    nearest = difflib.get_close_matches(word[:200], known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class CeleryAttribute:
    """An attribute that does not exist, and says what does. Define it where type checkers do not look.

    Unlike a property, it lets users set an attribute of that name on their own object.
    """

    def __init__(self, name: str, instead: str) -> None:
        self._problem = f"has no attribute {name!r}; for Celery's {name}, use {instead}"

    def __get__(self, owner: object, kind: type) -> CeleryAttribute:
        if owner is None:
            return self
        raise AttributeError(f"{kind.__name__!r} object {self._problem}")
