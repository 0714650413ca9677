"""An app's tracers. Each hears of every attempt once: from its worker, or from the scheduler if that died."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.messages.reports import REPORT_JOB, KilledAttempt
from rota_protocol.messages.work import OutcomeKind, Stop
from rota_protocol.values import failures
from rota_workers.api.current import Current, Retry
from rota_workers.tracing.tracer import Ending, TracedAttempt, Tracer

log = logging.getLogger("rota.tracing")

# Well within the time that the supervisor gives a worker to exit.
_FLUSH_TIMEOUT_S = 2.0
# A report goes ahead of the rerun that may kill the next worker too. Nothing in [defaults] may hold it back.
REPORT_OPTIONS = {
    "priority": 2**31 - 1,
    "timeout": 60,
    "retries": 0,
    "rerun_lost": 3,
    "enabled": True,
    **dict.fromkeys(("key", "ordered", "concurrency", "group", "on_failure", "args", "kwargs", "tasks")),
    **dict.fromkeys(("on_output", "overdue", "user")),
}
_NO_FAILURES = {"Cancelled": "cancelled", "Interrupted": "interrupted"}


@dataclass
class _Open:
    """An attempt that the tracers have begun, with its context and exception as the job's code left them."""

    ends: list[Callable[[Ending], None]] = field(default_factory=list)
    context: Context = field(default_factory=Context)
    exception: BaseException | None = None

    def end(self, ending: Ending) -> None:
        for end in reversed(self.ends):
            with _logging_errors():
                self.context.run(end, ending)


class Tracers:
    def __init__(self) -> None:
        self.by_name: dict[str, Tracer] = {}
        self._open: dict[Current, _Open] = {}
        # A real worker calls `end` once it is sure to store an outcome. Were an attempt ended as its code returns,
        # and its worker then killed for what it left running, the scheduler would report it a second time.
        self.worker_ends_attempts = False

    @contextlib.contextmanager
    def around_run(self, attempt: Current) -> Iterator[None]:
        if attempt.job == REPORT_JOB:
            yield
            return
        self._open[attempt] = opened = self._begin(_describe(attempt))
        try:
            yield
        except BaseException as error:
            opened.exception = error
            raise
        finally:
            opened.context = copy_context()
            if not self.worker_ends_attempts:
                del self._open[attempt]
                opened.end(_suspension(attempt) or _ending_by_exception(attempt.stop_asked, opened.exception))

    def end(self, attempt: Current, how: OutcomeKind, value: bytes) -> None:
        opened = self._open.pop(attempt, None)
        if opened is None and (how or attempt.interrupted) and attempt.job != REPORT_JOB:
            with _logging_errors():  # it failed before its hooks, perhaps as its arguments cannot be read
                opened = copy_context().run(self._begin, _describe(attempt))
        if opened:
            error = failures.unpack(value) if how else None
            is_retry = how in (OutcomeKind.ASKED_TO_RETRY, OutcomeKind.THROTTLED)
            opened.end(
                _suspension(attempt) or _ending(attempt.interrupted, error, is_retry, opened.exception)
            )

    def report_killed(self, attempts: list[Any]) -> None:
        """The function of the report job."""
        one: KilledAttempt
        for one in attempts:
            identity = (one["job"], one["id"], one["attempt"], one["key"], one["headers"])
            traced = TracedAttempt(*identity, started=one["started"])
            outcome = _NO_FAILURES.get(one["error_type"])
            failure = None if outcome else ErrorInfo(one["error_type"], one["error_message"])
            ending = Ending(outcome or "failed", failure, None, one["ended"])
            copy_context().run(self._begin, traced).end(ending)
        # The next run here is likely to be the one that killed the last worker.
        self.flush()

    def flush(self) -> None:
        """Sends what is buffered. OpenTelemetry's SDK ignores its timeout, so threads do the waiting."""

        def flush(tracer: Tracer) -> None:
            with _logging_errors():
                tracer.flush(_FLUSH_TIMEOUT_S)

        give_up_at = time.monotonic() + _FLUSH_TIMEOUT_S
        threads = [threading.Thread(target=flush, args=[one], daemon=True) for one in self.by_name.values()]
        with _logging_errors():
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(max(0.0, give_up_at - time.monotonic()))

    def _begin(self, attempt: TracedAttempt) -> _Open:
        ends = []
        for tracer in self.by_name.values():
            with _logging_errors():
                ends.append(tracer.begin(attempt))
        return _Open(ends, copy_context())


def _describe(attempt: Current) -> TracedAttempt:
    secrets = attempt.secret_texts
    identity = (attempt.job, attempt.id, attempt.attempt, attempt.key, attempt.headers)
    return TracedAttempt(*identity, secrets.hide if secrets else None)


def _suspension(attempt: Current) -> Ending | None:
    return Ending("suspended") if attempt.suspends_for and not attempt.interrupted else None


def _ending(stop: Stop, error: ErrorInfo | None, is_retry: bool, exception: BaseException | None) -> Ending:
    if stop is Stop.TIMEOUT:
        timeout = ErrorInfo("Timeout", "timed out", {}, error.traceback if error else "")
        return Ending("failed", timeout, exception)
    if stop:
        return Ending("cancelled" if stop is Stop.CANCEL else "interrupted")
    if is_retry:
        return Ending("retry")
    return Ending("failed", error, exception) if error else Ending("succeeded")


def _ending_by_exception(stop: Stop, exception: BaseException | None) -> Ending:
    if exception is None or (isinstance(exception, SystemExit) and not exception.code):
        return _ending(stop, None, False, None)
    return _ending(stop, failures.describe(exception), isinstance(exception, Retry), exception)


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    """A tracer's fault must not fail a job, or end a worker."""
    try:
        yield
    except Exception:
        log.warning("a tracer has failed", exc_info=True)
