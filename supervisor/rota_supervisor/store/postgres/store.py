"""The PostgreSQL store: its transactions, and finding the database again after it was lost."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Collection, Mapping

import psycopg
from psycopg import sql

from rota_protocol.errors import Refused
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import RECEIPT_LIFE_S, Conflict, Receipt, StoreError
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.cluster.heartbeat import Member, NodeHeartbeat
from rota_supervisor.store.postgres.cluster.peers import PostgresCluster
from rota_supervisor.store.postgres.history import PostgresHistory
from rota_supervisor.store.postgres.jobs import PostgresJobs
from rota_supervisor.store.postgres.queue import PostgresQueue
from rota_supervisor.store.postgres.schema import migrations
from rota_supervisor.store.postgres.session import Lock, Session
from rota_supervisor.store.summary import Summary

_LEAST_TIMEOUT_S = 4.0
_MIGRATION_TIMEOUT_S = 600.0
# Two turns that wait for each other are parted by this, long before the server's own check. It varies, so that
# only one of them gives way.
_LOCK_WAIT_S = (0.15, 0.35)
# A turn that wrote nothing commits at once, so a slow commit is forgotten only gradually.
_COMMIT_MEMORY = 0.95
_SWEEP_EVERY_S = 600.0
_SWEPT_AT_ONCE = 10_000

_SAVE_RECEIPTS = """
    insert into receipts(at, channel, seq, answer) select %s, * from unnest(%b::bytea[], %s::bigint[], %b::bytea[])
    on conflict (channel) do update set seq = excluded.seq, at = excluded.at, answer = excluded.answer
    where receipts.seq < excluded.seq
"""


class PostgresStore:
    """Unless it `must_open`, a database that is down is only an outage: the node is running jobs already."""

    def __init__(
        self,
        url: str,
        schema_name: str,
        member: Member,
        timezone: str,
        beat: Callable[[], None] | None = None,
        must_open: bool = True,
    ) -> None:
        timeout_s = max(_LEAST_TIMEOUT_S, member.lease_s / 2)
        self._db = db = Session(url, schema_name, timeout_s, beat)
        self._migrator = Session(url, schema_name, _MIGRATION_TIMEOUT_S, beat)
        self._heartbeat = NodeHeartbeat(Session(url, schema_name, timeout_s), member, timezone)
        self.location = db.location
        self.is_new = False
        self.refusal: str | None = None
        self.summary = Summary()
        self.jobs = PostgresJobs(db, member.id)
        self.queue = PostgresQueue(db, self.summary, member.id)
        self.history = PostgresHistory(db, self.summary)
        self.cluster = PostgresCluster(db, self._heartbeat, self.queue, self.jobs)
        # The lock waits out a commit of ours that was under way when its connection broke.
        self._opening = f"select catalog_version, {db.own_lock(Lock.NODE, member.id)} from meta"
        self._is_migrated = False
        self._sweep_at = 0.0
        self._commit_s = 0.0
        try:
            self._migrate()
            self._heartbeat.join()
        except psycopg.Error as error:
            if must_open:
                raise Refused(str(db.explain(error) or error)) from None
        self._heartbeat.start()

    def _migrate(self) -> None:
        db = self._migrator
        try:
            db.connect()
            db.begin(_MIGRATION_TIMEOUT_S)
            self.is_new = migrations.migrate(db, own_node=self._heartbeat.member.id)
            db.script("commit")
            self._is_migrated = True
        finally:
            db.close()

    def begin(self) -> None:
        # Trying to connect can take seconds, so it is left to the other thread until that succeeds.
        if self._db.connection is None:
            if failure := self._heartbeat.failure:
                raise type(failure)(str(failure))
            if not self._is_migrated:
                self._migrate()
            self._connect()
        # A lock is held through its holder's commit, which takes about as long as ours do.
        lock_wait_s = min(random.uniform(*_LOCK_WAIT_S) + 2 * self._commit_s, _LEAST_TIMEOUT_S / 2)
        (version, _) = self._db.begin(lock_wait_s, self._opening).fetchall()[0]
        self.cluster.catalog_has_changed = version != self.jobs.version

    def _connect(self) -> None:
        try:
            self._db.connect()
            self._db.begin(_LEAST_TIMEOUT_S / 2, "select skip_forgotten_ids(); commit")
        except psycopg.Error:
            self._db.close()
            raise
        assert self._db.connection
        self._heartbeat.own_backend = self._db.connection.info.backend_pid

    def commit(self) -> None:
        self.jobs.write()
        self.queue.open_gates()
        self.history.write_counts()
        hints = self.cluster.to_tell
        if self.jobs.has_raised_version:
            hints.add(Hint.WORK)
        statements = "commit"
        if hints and self._heartbeat.has_peers:
            # After the commit: within it, a notification would make every node's commits take turns.
            notice = sql.SQL("; notify {}, {}").format(sql.Identifier(self._db.schema), " ".join(hints))
            statements += notice.as_string(self._db.connection)
        began = time.monotonic()
        self._db.script(statements)
        self._commit_s = max(time.monotonic() - began, self._commit_s * _COMMIT_MEMORY)
        hints.clear()
        self.jobs.end_turn(was_committed=True)

    def rollback(self) -> None:
        self.summary.reset()
        self.queue.gates.forget()
        self.jobs.end_turn(was_committed=False)
        self.cluster.to_tell.clear()
        self._db.rollback()

    def explain(self, error: Exception) -> StoreError | None:
        return self._db.explain(error)

    def receipts(self, channels: Collection[bytes]) -> dict[bytes, Receipt]:
        query = "select channel, seq, answer from receipts where channel = any (%b::bytea[])"
        return {
            channel: Receipt(seq, answer) for channel, seq, answer in self._db.rows(query, [list(channels)])
        }

    def save_receipts(self, receipts: Mapping[bytes, Receipt], now: float) -> None:
        seqs, answers = zip(*receipts.values(), strict=True)
        saved = self._db.execute(_SAVE_RECEIPTS, [now, list(receipts), arrays.literal(seqs), list(answers)])
        if saved.rowcount < len(receipts):
            raise Conflict("a request has been carried out already")

    def room(self) -> None:
        return None

    def tidy(self, now: float) -> None:
        if not all(self._db.try_lock(Lock.UPKEEP)):
            return
        self.history.fold_counts()
        if time.monotonic() >= self._sweep_at:
            query = "delete from receipts where ctid = any (array (select ctid from receipts where at < %s limit %s))"
            if self._db.execute(query, [now - RECEIPT_LIFE_S, _SWEPT_AT_ONCE]).rowcount < _SWEPT_AT_ONCE:
                self._sweep_at = time.monotonic() + _SWEEP_EVERY_S
            self.cluster.forget_old_nodes()

    def close(self) -> None:
        self._heartbeat.close()
        self._db.close()
