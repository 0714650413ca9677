"""What a tracer is told, and what it must do."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from rota_protocol.messages.model import ErrorInfo


class TracedAttempt(NamedTuple):
    """`hide` takes the run's secret arguments out of a text, and is None if it has none.

    `started` is given only for an attempt that is over already.
    """

    job: str
    id: int
    attempt: int
    key: str | None
    headers: dict[str, str]
    hide: Callable[[str], str] | None = None
    started: float | None = None


class Ending(NamedTuple):
    """An attempt that raised `Retry`, was cancelled, or was stopped with its node has no `failure`.

    `exception` is missing where the worker died, or the failure arose outside the job's code.
    """

    outcome: str
    failure: ErrorInfo | None = None
    exception: BaseException | None = None
    ended: float | None = None


class Tracer(Protocol):
    def submitting(self, job: str, headers: dict[str, str]) -> AbstractContextManager[object]: ...

    def begin(self, attempt: TracedAttempt) -> Callable[[Ending], None]:
        """Returns what ends it. Both run in the attempt's own context, so they need not reset its variables."""

    def flush(self, timeout_s: float) -> None:
        """Runs in a thread, which is left behind if it outlasts the timeout."""
