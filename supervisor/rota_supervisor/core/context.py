"""What every part of the core shares: the time, the store, the node's condition, and the turn's effects."""

from __future__ import annotations

import functools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw

from rota_protocol.messages import requests
from rota_protocol.messages.requests import Problem, ProblemCode, Reply
from rota_supervisor.core.deadlines import Deadline, Deadlines, NextDue
from rota_supervisor.core.events import Answered, Asked, Effect, Now
from rota_supervisor.core.work_files import WorkFiles
from rota_supervisor.messages import Children, LogLosses, Setup
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import Store
from rota_supervisor.store.later import Later

T = TypeVar("T")

log = logging.getLogger("rota.scheduler")

# Once a turn's replies come to this, further large ones wait for the next.
_REPLY_BYTES_PER_TURN = 16 * 2**20
_SMALL_REPLY_BYTES = 4096


class NotYet(Exception):
    """The client should send its request again in a moment. `is_queued` says that it only waits its turn."""

    def __init__(self, reason: str, is_queued: bool = False) -> None:
        super().__init__(reason)
        self.is_queued = is_queued


def too_many_large_replies() -> NotYet:
    return NotYet("it is busy with other large replies", is_queued=True)


class Context:
    def __init__(self, store: Store, files: WorkFiles, setup: Setup, now: Now, lead_s: float) -> None:
        self.store = store
        self.files = files
        self.setup = setup
        self.now = now
        self.config = setup.config
        # How far ahead of its time a timer may be handed to a worker.
        self.lead_s = lead_s
        self.children: Children | None = None
        self.log_losses = LogLosses()
        self.draining = False
        self.forced = False
        self.has_frozen_attempts = False
        # Why the store cannot be written, while it cannot.
        self.outage: str | None = None
        self.deadlines = Deadlines()
        # Only the earliest due time of any timer, schedule and expiry is kept here. The store has the others.
        self.runs_due = NextDue()
        self.jobs_due = NextDue()
        self.expiry_due = NextDue()
        # Sent even if the transaction rolls back.
        self.effects: list[Effect] = []
        # These leave, or are called, only once it is committed.
        self.staged: list[Effect] = []
        self.after_commit: list[Callable[[], object]] = []
        self.after_rollback: list[Callable[[], object]] = []
        # Called with the monotonic time at which the turn's effects left, which a slow commit puts off.
        self.after_sending: list[Callable[[float], object]] = []
        # What is to be stored when the scheduler stops in good order.
        self.at_stop: list[Callable[[], object]] = []
        self.reply_bytes = 0
        # What waits for the store's next round trip, and whether it may change runs.
        self._awaiting: deque[tuple[Later[Any], Callable[[Any], object], bool]] = deque()

    def when_read(self, later: Later[T], action: Callable[[T], object], changes_runs: bool = False) -> None:
        """Acts now if the answer is there. If not, then before the commit, so that the turn can ask for more first."""
        if later.is_ready:
            action(later.get())
        else:
            self._awaiting.append((later, action, changes_runs))

    def when_committed(self, later: Later[T], action: Callable[[T], object]) -> None:
        """For an answer that can come with the commit. The action must not use the store."""
        self.after_commit.append(lambda: action(later.get()))

    def finish_reads(self) -> None:
        while self._awaiting:
            later, action, _ = self._awaiting.popleft()
            action(later.get())

    @property
    def awaits_changes(self) -> bool:
        return any(changes_runs for _, _, changes_runs in self._awaiting)

    def undo_turn(self) -> None:
        self.staged.clear()
        self.reply_bytes = 0
        self.after_commit.clear()
        self._awaiting.clear()
        while self.after_rollback:
            self.after_rollback.pop()()

    def stop(self, now: Now) -> None:
        """After the last turn. It stores only figures, so it gives up at the store's first error."""
        if self.outage:
            return
        self.now = now
        try:
            self.store.begin()
            for action in self.at_stop:
                action()
            self.store.commit()
        except Exception as error:
            self.store.rollback()
            log.warning(
                "the last figures for the charts were not stored: %s", self.store.explain(error) or error
            )

    @property
    def is_loaded(self) -> bool:
        return self.setup.generation > 0

    @property
    def cannot_start_reason(self) -> str | None:
        """Why nothing can start. The lease has a connection of its own, which may fail alone."""
        cluster = self.store.cluster
        if self.outage or cluster is None or self.now.mono < cluster.lease.stop_at:
            return self.outage
        return (
            f"this node cannot renew its lease: {cluster.lease_failure or 'the database is slow to answer'}"
        )

    def imports_fail(self, pool: str) -> bool:
        return (
            any(child.error for child in self.children.pools if child.name == pool)
            if self.children
            else False
        )

    def shortage(self, pool: str) -> str | None:
        """Why the pool cannot grow, though its workers could start."""
        pools = self.children.pools if self.children else ()
        return next((note for child in pools if child.name == pool for note in child.notes), None)

    @property
    def has_replied_enough(self) -> bool:
        return self.reply_bytes > _REPLY_BYTES_PER_TURN

    def look_for_due(self) -> None:
        """For when the store may hold timers or schedules that this scheduler has not heard of."""
        self.runs_due.set_by(self.now.wall)
        self.jobs_due.set_by(self.now.wall)

    def turn_again(self, after_s: float = 0.0) -> None:
        self.deadlines.set_by(Deadline.NEXT_TURN, self.now.mono + after_s)

    def tell_others(self, hint: Hint) -> None:
        if self.store.cluster:
            self.store.cluster.tell(hint)

    def answer(self, asked: Asked, encoded: bytes) -> None:
        if len(encoded) > _SMALL_REPLY_BYTES and self.has_replied_enough:
            return self.put_off(asked, too_many_large_replies())
        self.reply_bytes += len(encoded)
        reply = Reply(channel=asked.request.channel, seq=asked.request.seq, value=Raw(encoded))
        self.staged.append(Answered(asked.peer, requests.encode(reply)))

    def put_off(self, asked: Asked, why: NotYet) -> None:
        self.staged.append(declined(asked, "unavailable", str(why), why.is_queued))

    def decline(self, asked: Asked, code: ProblemCode, message: str) -> None:
        self.staged.append(declined(asked, code, message))

    def report(self, level: int, message: str, *values: object, **fields: object) -> None:
        """Logs once the turn is committed, so that a replayed turn says nothing twice."""
        if log.isEnabledFor(level):
            self.after_commit.append(
                functools.partial(log.log, level, message, *values, extra={"fields": fields})
            )


def declined(asked: Asked, code: ProblemCode, message: str, queued: bool = False) -> Answered:
    reply = Reply(channel=asked.request.channel, seq=asked.request.seq, error=Problem(code, message, queued))
    return Answered(asked.peer, requests.encode(reply))
