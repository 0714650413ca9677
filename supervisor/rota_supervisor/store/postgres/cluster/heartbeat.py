"""A node's row in the database: its lease, the database's clock, and other nodes' hints.

It has a thread and a connection of its own, because the lease must be renewed during a long turn too. The
supervisor, not the lease, is what notices a scheduler that hangs.
"""

from __future__ import annotations

import contextlib
import math
import os
import select
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import psycopg
from psycopg import sql

from rota_protocol.errors import Refused
from rota_protocol.messages.model import Status
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import StoreBusy, StoreError
from rota_supervisor.store.postgres.cluster.relay import Relay
from rota_supervisor.store.postgres.schema.migrations import MIGRATIONS
from rota_supervisor.store.postgres.session import Session

_RENEWALS_PER_LEASE = 10
_POLL_S = 1.0
# Behind a pooler, notifications are not heard.
_POOLED_POLL_S = 0.2
_RECONNECT_S = 0.2
# A migration that is refused has held up the other nodes' leases for a moment.
_RETRY_REFUSED_S = 5.0

_RENEW = f"""
    with before as (select gone from nodes where id = %(id)s for no key update)
    insert into nodes(id, name, pid, timezone, status, lease, expires, gone, schema_version)
    values (%(id)s, %(name)s, %(pid)s, %(timezone)s, %(status)s, %(lease)s, now() + %(lease)s,
            coalesce((select gone from before), false), {len(MIGRATIONS)})
    on conflict (id) do update set pid = excluded.pid, timezone = excluded.timezone, status = excluded.status,
                                   lease = excluded.lease, expires = excluded.expires,
                                   schema_version = excluded.schema_version
    returning gone
"""
_PEERS_AND_REQUESTS = """
    select exists (select from nodes where id <> %s and not gone), (select min(since) from requests) is not null
"""
# What the SQL function `ask` notifies.
_ASKED = "asked"


class Member(NamedTuple):
    """`id` owns claims and the lease, and no two running nodes share it. `name` lasts as long as the home."""

    id: str
    name: str
    pid: int
    lease_s: float


class NodeHeartbeat:
    def __init__(self, db: Session, relay_db: Session, member: Member, timezone: str) -> None:
        self._db = db
        self.relay = Relay(relay_db, member.id, lambda: self._hint({Hint.RELAYED}))
        self.member = member
        self.timezone = timezone
        self.status = Status.ACTIVE
        # Why the database cannot be reached, while it cannot.
        self.failure: StoreError | None = StoreBusy(f"still connecting to {db.location}")
        # On the monotonic clock.
        self.leased_until = -math.inf
        self.connected_since = math.inf
        # The database's time less the monotonic time; never too large, so that nothing starts early.
        self.clock_offset_s = time.time() - time.monotonic()
        self.has_peers = False
        self.own_backend = 0
        self._migrate: Callable[[], None] | None = None
        self._hints: set[Hint] = set()
        self._hints_lock = threading.Lock()
        self._news_fd, self._tell_fd = os.pipe()
        self._stop_fd, self._ask_stop_fd = os.pipe()
        os.set_blocking(self._news_fd, False)
        self._thread = threading.Thread(target=self._keep_up, name="rota-heartbeat", daemon=True)

    def start(self, migrate: Callable[[], None] | None) -> None:
        """`migrate` is for a store that could not be reached so far. The node joins only once it has succeeded."""
        self._migrate = migrate
        self._thread.start()
        self.relay.start()

    def close(self) -> None:
        os.write(self._ask_stop_fd, b".")
        self.relay.close()
        self._thread.join(1.0)

    def fileno(self) -> int:
        """Readable while there are hints."""
        return self._news_fd

    def take_hints(self) -> set[Hint]:
        with self._hints_lock:
            hints = self._hints
            self._hints = set()
            if hints:
                os.read(self._news_fd, 1)
        return hints

    def _hint(self, hints: set[Hint]) -> None:
        with self._hints_lock:
            if hints and not self._hints:
                os.write(self._tell_fd, b".")
            self._hints |= hints

    def _keep_up(self) -> None:
        while True:
            try:
                if self._migrate:
                    self._migrate()
                    self._migrate = None
                if self._db.connection is None:
                    self.join()
                while self._listen():
                    self._renew()
                with contextlib.suppress(psycopg.Error):
                    self._renew()  # the last word on its status
                return self._db.close()
            except (psycopg.Error, Refused) as error:
                self.failure = self._db.explain(error) or StoreError(str(error))
                self.connected_since = math.inf
                self._db.close()
                self._hint({Hint.POLL})
                if _readable(
                    [self._stop_fd], _RETRY_REFUSED_S if isinstance(error, Refused) else _RECONNECT_S
                ):
                    return None

    def join(self) -> None:
        self._db.connect()
        if not self._db.is_pooled:
            self._db.execute(sql.SQL("listen {}").format(sql.Identifier(self._db.schema)))
        self._renew()
        self.failure = None
        self.connected_since = time.monotonic()

    def _renew(self) -> None:
        member = self.member
        asked_at = time.monotonic()
        self._db.begin(member.lease_s / _RENEWALS_PER_LEASE * 5)
        given = {"id": member.id, "name": member.name, "pid": member.pid, "timezone": self.timezone}
        given |= {"status": self.status.value, "lease": timedelta(seconds=member.lease_s)}
        was_taken_over = self._db.value(_RENEW, given)
        self.has_peers, has_requests = self._db.row(_PEERS_AND_REQUESTS, [member.id])
        self._db.script("commit")
        if has_requests:
            self.relay.look()
        # What held us up for so long may have cost the others their leases.
        if time.monotonic() > self.leased_until - member.lease_s / 2:
            self.connected_since = time.monotonic()
        self.leased_until = asked_at + member.lease_s
        self._read_clock()
        self._hint({Hint.POLL, Hint.TAKEN_OVER} if was_taken_over else {Hint.POLL})

    def _read_clock(self) -> None:
        before = time.monotonic()
        wall = self._db.value("select extract(epoch from clock_timestamp())::float8")
        least = wall - time.monotonic()
        most = wall - before
        if not least <= self.clock_offset_s <= most or self.failure:
            self.clock_offset_s = least

    def _listen(self) -> bool:
        """Until the next renewal is due. Returns whether to go on."""
        connection = self._db.connection
        assert connection
        poll_s = _POOLED_POLL_S if self._db.is_pooled else _POLL_S
        until = time.monotonic() + min(poll_s, self.member.lease_s / _RENEWALS_PER_LEASE)
        while True:
            heard = [note.payload for note in connection.notifies(timeout=0) if note.pid != self.own_backend]
            self._hint({hint for hint in Hint if any(hint in payload for payload in heard)})
            if _ASKED in heard:
                self.relay.look()
            if (left_s := until - time.monotonic()) <= 0:
                return True
            if self._stop_fd in _readable([connection.fileno(), self._stop_fd], left_s):
                return False


def _readable(fds: list[int], timeout_s: float) -> list[int]:
    """With poll, because a connection that is made among many clients has a descriptor too high for select."""
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll(1000 * timeout_s)]
