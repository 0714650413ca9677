"""What a job can know and say about the attempt that is executing it."""

from __future__ import annotations

import os
from datetime import datetime
from typing import Any

from rota_protocol.client import ambient
from rota_protocol.errors import Error
from rota_protocol.jobs.submit_options import decode_stored
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Assignment, Stop
from rota_protocol.values import codec, retry_after, times
from rota_protocol.values.secrets import SecretTexts
from rota_protocol.values.times import Duration

# Reading an enum's member is slow, and every run needs this one.
_NOT_STOPPED = Stop.NONE


class Retry(Exception):
    """Raise it to run again after a while, without using one of the job's retries."""

    after: Duration | None = None

    def __init__(self, after: Duration | None = None) -> None:
        if after is not None:  # a subclass may have its own, as an attribute or a property
            self.after = times.seconds(after, "after")
        super().__init__("the job asked to run again later")


class Throttled(Retry):
    """A Retry that also closes the run's value of its limit, or with no limit its job, for that long.

    `after` may be a Retry-After header as it is. If that cannot be read, the job's back-off applies.
    """

    def __init__(self, after: Duration | bytes | None = None) -> None:
        super().__init__(retry_after.seconds(after))
        self.args = ("the job was told to slow down",)


class Fail(Exception):
    """Raise it to fail the run now, whatever retries it has left."""


class Interrupted(BaseException):
    """Raised inside a function that timed out or was cancelled. `except Exception` lets it pass."""


class Current:
    __slots__ = (
        "_journal", "_pid", "_run", "_worker", "call", "interrupted", "interruptible", "job", "lane",
        "suspends_for", "task", "workflow",
    )  # fmt: skip

    def __init__(
        self, job: str, run: Assignment, worker: str, journal: JournalWriter, lane: int, pid: int
    ) -> None:
        self.job = job
        self.lane = lane
        self._run = run
        self._worker = worker
        self._journal = journal
        self._pid = pid
        # The arguments that the function gets, once they have been read.
        self.call: codec.Call | None = None
        self.interruptible = False
        self.interrupted: Stop = _NOT_STOPPED
        # The asyncio task that calls its function, if that is async.
        self.task: object = None
        # The state of its steps, from the first that it takes.
        self.workflow: Any = None
        # The positions of the steps that it waits for, once it is suspending. Nothing that it does then counts.
        self.suspends_for: list[int] | None = None

    @property
    def id(self) -> int:
        return self._run.id

    @property
    def attempt(self) -> int:
        """1 for the first."""
        return self._run.attempt

    @property
    def due(self) -> datetime:
        """For an occurrence of a schedule, its slot."""
        return times.moment(self._run.due)

    @property
    def key(self) -> str | None:
        return self._run.key

    @property
    def headers(self) -> dict[str, str]:
        """Those of the run's submit."""
        return decode_stored(self._run.options or "{}").headers or {}

    @property
    def args(self) -> list[Any]:
        """As the function gets them: converted, and with the secret ones."""
        return list((self.call or codec.decode_call(self._run.payload))[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict((self.call or codec.decode_call(self._run.payload))[1])

    @property
    def secret_places(self) -> set[int | str]:
        return {*(self._run.secret or ()), *(decode_stored(self._run.options or "{}").secret or ())}

    @property
    def secret_texts(self) -> SecretTexts | None:
        """Hides this run's secret arguments in a text. None if it has none."""
        places = self.secret_places
        return SecretTexts(codec.decode_call(self._run.payload), places) if places else None

    @property
    def is_last_attempt(self) -> bool:
        """An error now fails the run, as it has no retry left."""
        return not self._run.has_retries_left

    @property
    def stopping(self) -> bool:
        """The node is draining, or this attempt has been asked to stop."""
        return self._journal.draining or bool(self.stop_asked)

    def progress(self, done: float, total: float | None = None) -> None:
        """Costs no I/O, so call it as often as you like."""
        amounts = float(done), None if total is None else float(total)
        if self.is_in_worker:  # a forked child shares the journal, and may outlive the attempt
            self._journal.set_progress(self._run.seq, self.lane, *amounts)

    @property
    def stop_asked(self) -> Stop:
        return self._journal.stop_asked(self._run.seq, self.lane)

    @property
    def winding_up(self) -> bool:
        """As `stopping`, and also once the job is disabled or this worker's code is superseded."""
        return self.stopping or self._journal.wind_up_asked(self._run.seq, self.lane)

    @property
    def has_steps(self) -> bool:
        """As the attempt began."""
        return self._run.has_steps

    @property
    def is_in_worker(self) -> bool:
        """False in a process that the job has forked."""
        return os.getpid() == self._pid

    @property
    def seq(self) -> int:
        return self._run.seq

    @property
    def token(self) -> str:
        return f"{self._worker}/{self._run.seq}"

    def record_program(self, pid: int) -> None:
        self._journal.set_program(pid)


def current() -> Current:
    """The attempt that is executing this code."""
    attempt = ambient.attempt()
    if not isinstance(attempt, Current):
        raise Error("rota.current() works only inside a job that a node is running")
    return attempt
