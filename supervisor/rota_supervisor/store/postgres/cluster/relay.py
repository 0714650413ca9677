"""Carrying the requests of clients on other machines from the database to the scheduler, and the replies back.

It has a thread and a connection of its own, so that neither a turn nor the lease waits for a large frame. It connects
only when such a client asks something.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

import psycopg

from rota_protocol.system.database_connection import BEGIN, Statement
from rota_supervisor.store.cluster import RelayedRequest
from rota_supervisor.store.postgres.session import Session

log = logging.getLogger("rota.scheduler")

_REQUESTS_AT_ONCE = 512
_BYTES_AT_ONCE = 8 * 2**20
# Replies beyond this are dropped, and their clients ask again.
_MAX_UNSENT_BYTES = 64 * 2**20
_CLOSE_AFTER_IDLE_S = 60.0
# Behind a pooler no notification is heard, so one request makes the relay look for the next for a while.
_POOLED_POLL_S = 0.02
_POOLED_POLL_FOR_S = 2.0
_RECONNECT_S = 0.2
_LAST_REPLIES_S = 1.0

# Another node gets a request that is meant for one only if that one does not take it in time.
_TAKE = f"""
    with taken as (
        delete from requests where channel = any (array (
            select channel from (
                select channel, sum(length(frame)) over (rows unbounded preceding) - length(frame) as bytes_before
                from (select * from requests
                      where node is null or node = $1 or since < clock_timestamp() - interval '0.5 seconds'
                      order by since limit {_REQUESTS_AT_ONCE} for update skip locked) oldest) sized
            where bytes_before < {_BYTES_AT_ONCE}))
        returning *)
    select client, is_guest, case when expires > clock_timestamp() then frame end from taken
"""
_REPLY = """
    with sent as (
        insert into replies select client, clock_timestamp() + interval '30 seconds', frame
        from unnest($1::text[], $2::bytea[]) as given(client, frame) returning client)
    select pg_notify(client, '') from (select distinct client from sent) clients
"""
SWEEP = """
    delete from replies where ctid = any (array (
        select ctid from replies where expires < now() order by expires limit 10000 for update skip locked))
"""


class Relay:
    def __init__(self, db: Session, node: str, on_requests: Callable[[], None]) -> None:
        self._db = db
        self._node = node
        self._on_requests = on_requests
        self._changed = threading.Condition()
        self._may_have_requests = False
        self._is_closing = False
        self._requests: list[RelayedRequest] = []
        self._replies: list[tuple[str, bytes]] = []
        self._unsent_bytes = 0
        self._last_asked_at = 0.0
        self._thread = threading.Thread(target=self._keep_up, name="rota-relay", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def look(self) -> None:
        with self._changed:
            self._may_have_requests = True
            self._changed.notify()

    def take(self) -> list[RelayedRequest]:
        with self._changed:
            taken, self._requests = self._requests, []
            self._changed.notify()
        return taken

    def reply(self, replies: list[tuple[str, bytes]]) -> None:
        with self._changed:
            for client, frame in replies:
                if self._unsent_bytes < _MAX_UNSENT_BYTES:
                    self._replies.append((client, frame))
                    self._unsent_bytes += len(frame)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join(_LAST_REPLIES_S)

    def _keep_up(self) -> None:
        while not self._is_closing or self._replies:
            with self._changed:
                is_polling = (
                    self._db.is_pooled and time.monotonic() < self._last_asked_at + _POOLED_POLL_FOR_S
                )
                if not self._changed.wait_for(
                    self._has_work, _POOLED_POLL_S if is_polling else _CLOSE_AFTER_IDLE_S
                ):
                    if not is_polling:
                        self._db.close()
                        continue
                    self._may_have_requests = True
                takes = self._may_take()
                self._may_have_requests &= not takes
                replies, self._replies, self._unsent_bytes = self._replies, [], 0
            try:
                if takes or replies:
                    self._exchange(takes, replies)
            except psycopg.Error as error:
                log.debug("cannot serve clients on other machines: %s", self._db.explain(error) or error)
                self._db.close()
                time.sleep(_RECONNECT_S)
        self._db.close()

    def _has_work(self) -> bool:
        return self._is_closing or self._may_take() or bool(self._replies)

    def _may_take(self) -> bool:
        """What the scheduler has no time for stays in the database, where another node may take it."""
        return self._may_have_requests and not self._requests and not self._is_closing

    def _exchange(self, takes: bool, replies: list[tuple[str, bytes]]) -> None:
        db = self._db
        if db.connection is None:
            db.connect()
        assert db.connection
        statements: list[Statement] = [
            (BEGIN,),
            *zip(db.local_settings),
            ("set local synchronous_commit = off",),
        ]
        if replies:
            statements.append((_REPLY, *map(list, zip(*replies, strict=True))))
        if takes:
            statements.append((_TAKE, self._node))
        rows = db.connection.in_one_trip([*statements, ("commit",)])[-2]
        if takes and rows:
            with self._changed:
                self._requests = [RelayedRequest(*row) for row in rows if row[-1] is not None]
                size = sum(len(request.frame) for request in self._requests)
                self._may_have_requests |= len(rows) == _REQUESTS_AT_ONCE or size >= _BYTES_AT_ONCE
            self._last_asked_at = time.monotonic()
            self._on_requests()
