"""What every part of the core shares: the time, the store, the node's condition, and the turn's effects."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable

from msgspec import Raw

from rota_protocol.messages import requests
from rota_protocol.messages.requests import Problem, ProblemCode, Reply
from rota_protocol.system.home import Home
from rota_supervisor.core.deadlines import Deadlines
from rota_supervisor.core.events import Answered, Asked, Effect, Now
from rota_supervisor.messages import Children, LogLosses, Setup
from rota_supervisor.store.interface import Store
from rota_supervisor.store.records import Hint

log = logging.getLogger("rota.scheduler")

# Once a turn's replies come to this, further large ones wait for the next.
_REPLY_BYTES_PER_TURN = 16 * 2**20
_SMALL_REPLY_BYTES = 4096


class NotYet(Exception):
    """The client should send its request again in a moment."""


class Context:
    def __init__(self, store: Store, home: Home, setup: Setup, now: Now, lead_s: float) -> None:
        self.store, self.home, self.setup, self.now = store, home, setup, now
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
        # Only the earliest timer of each kind is known here; each wake asks the store's due index.
        self.runs_due = math.inf
        self.jobs_due = math.inf
        # Released whatever becomes of the transaction.
        self.effects: list[Effect] = []
        # Released, and done, only once it is committed.
        self.staged: list[Effect] = []
        self.after_commit: list[Callable[[], object]] = []
        self.after_rollback: list[Callable[[], object]] = []
        # Called with the monotonic time at which the turn's effects left, which a slow commit puts off.
        self.after_sending: list[Callable[[float], object]] = []
        self.reply_bytes = 0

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

    def tell_others(self, hint: Hint) -> None:
        if self.store.cluster:
            self.store.cluster.tell(hint)

    def answer(self, asked: Asked, encoded: bytes) -> None:
        if len(encoded) > _SMALL_REPLY_BYTES and self.has_replied_enough:
            return self.put_off(asked)
        self.reply_bytes += len(encoded)
        reply = Reply(channel=asked.request.channel, seq=asked.request.seq, value=Raw(encoded))
        self.staged.append(Answered(asked.peer, requests.encode(reply)))

    def put_off(self, asked: Asked) -> None:
        self.staged.append(declined(asked, "unavailable", "it is busy with other large replies", queued=True))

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
