"""The PostgreSQL store: its transactions, and finding the database again after it was lost."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Collection, Mapping

import psycopg

from rota_protocol.errors import Refused
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import Receipt, StoreError
from rota_supervisor.store.postgres import counts, receipts
from rota_supervisor.store.postgres.cluster import relay
from rota_supervisor.store.postgres.cluster.heartbeat import Member, NodeHeartbeat
from rota_supervisor.store.postgres.cluster.peers import PostgresCluster
from rota_supervisor.store.postgres.history import PostgresHistory
from rota_supervisor.store.postgres.jobs import VERSION_CHECK, PostgresJobs
from rota_supervisor.store.postgres.limits import PostgresLimits
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.postgres.queue import PostgresQueue
from rota_supervisor.store.postgres.reports import PostgresReports
from rota_supervisor.store.postgres.schema import migrations
from rota_supervisor.store.postgres.session import Lock, Session
from rota_supervisor.store.postgres.workflows import PostgresWorkflows
from rota_supervisor.store.summary import Summary

_LEAST_TIMEOUT_S = 4.0
_MIGRATION_TIMEOUT_S = 600.0
# Two turns that wait for each other are parted by this, long before the server's own check. It varies, so that
# only one of them gives way.
_LOCK_WAIT_S = (0.15, 0.35)
# A turn that wrote nothing commits at once, so a slow commit is forgotten only gradually.
_COMMIT_MEMORY = 0.95
_SWEEP_EVERY_S = 600.0


class PostgresStore:
    """Unless it `must_open`, a database that is down is only an outage."""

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
        self._session = session = Session(url, schema_name, timeout_s, beat)
        self._db = db = Pipeline(session)
        self._heartbeat = NodeHeartbeat(
            Session(url, schema_name, timeout_s), Session(url, schema_name, timeout_s), member, timezone
        )
        self.location = session.location
        self.gathers = False
        self.is_new = False
        self.refusal: str | None = None
        self.summary = Summary()
        self.jobs = PostgresJobs(db, member.id)
        self.queue = PostgresQueue(db, self.summary, member.id)
        self.limits = PostgresLimits(db, self.summary, self.jobs)
        self.history = PostgresHistory(db, self.summary)
        self.reports = PostgresReports(db, self.history.write_counts, member.id)
        self.workflows = PostgresWorkflows(db, self.summary)
        self.cluster = PostgresCluster(db, self._heartbeat, self.queue, self.jobs)
        # The lock waits out a commit of ours that was under way when its connection broke.
        self._opening = f"""select set_config('lock_timeout', %(lock_wait)s, true), {VERSION_CHECK},
                                   {session.own_lock(Lock.NODE, member.id)} from meta"""
        self._sweep_at = 0.0
        self._commit_s = 0.0
        try:
            self._migrate(Session(url, schema_name, _MIGRATION_TIMEOUT_S, beat))
            self._heartbeat.join()
        except psycopg.Error as error:
            if must_open:
                raise Refused(str(session.explain(error) or error)) from None
            self._heartbeat.start(lambda: self._migrate(Session(url, schema_name, _MIGRATION_TIMEOUT_S)))
        else:
            self._heartbeat.start(None)

    def _migrate(self, db: Session) -> None:
        try:
            db.connect()
            db.begin(_MIGRATION_TIMEOUT_S)
            self.is_new = migrations.migrate(db, own_node=self._heartbeat.member.id)
            db.script("commit")
        finally:
            db.close()

    def begin(self, *, gathers: bool = False, may_stay_unused: bool = False) -> None:
        # Trying to connect can take seconds, so it is left to the other thread until that succeeds.
        if self._session.connection is None:
            if failure := self._heartbeat.failure:
                raise type(failure)(str(failure))
            self._connect()
        self.gathers = gathers
        # A lock is held through its holder's commit, which takes about as long as ours do.
        lock_wait_s = min(random.uniform(*_LOCK_WAIT_S) + 2 * self._commit_s, _LEAST_TIMEOUT_S / 2)
        version = self.jobs.version if gathers else -1
        self._db.begin(self._opening, {"lock_wait": f"{lock_wait_s * 1000:.0f}", "version": version}, gathers)
        self.cluster.catalog_has_changed = (
            version < 0 and self._db.value("select catalog_version from meta") != self.jobs.version
        )
        if not may_stay_unused:
            self._db.open()

    def _connect(self) -> None:
        session = self._session
        try:
            session.connect()
            session.begin(_LEAST_TIMEOUT_S / 2, "select skip_forgotten_ids(); commit")
            self._db.attach()
        except psycopg.Error:
            session.close()
            raise
        assert session.connection
        self._heartbeat.own_backend = session.connection.info.backend_pid

    def commit(self) -> None:
        self.jobs.write()
        self.queue.open_gates()
        self.history.write_counts()
        hints = self.cluster.to_tell
        if self.jobs.has_raised_version:
            hints.add(Hint.WORK)
        began = time.monotonic()
        if hints and self._heartbeat.has_peers:
            # After the commit: within it, a notification would make every node's commits take turns.
            self._db.commit("select pg_notify(%s, %s)", [self._session.schema, " ".join(hints)])
        else:
            self._db.commit()
        self._commit_s = max(time.monotonic() - began, self._commit_s * _COMMIT_MEMORY)
        hints.clear()
        self.jobs.end_turn(was_committed=True)

    def rollback(self) -> None:
        self.summary.reset()
        self.queue.forget()
        self.jobs.end_turn(was_committed=False)
        self.cluster.to_tell.clear()
        self._db.rollback()

    def explain(self, error: Exception) -> StoreError | None:
        return self._session.explain(error)

    def receipts(self, channels: Collection[bytes]) -> dict[bytes, Receipt]:
        return receipts.read(self._db, channels)

    def save_receipts(self, new: Mapping[bytes, Receipt], now: float) -> None:
        receipts.save(self._db, new, now)

    def room(self) -> None:
        return None

    def tidy(self, now: float) -> None:
        self._db.send(counts.FOLD, [self._session.lock_class(Lock.UPKEEP)])
        self._db.send(relay.SWEEP)
        self.cluster.live_outputs.forget(now)
        self.queue.forget_reservations(now)
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_EVERY_S
            receipts.sweep(self._db, now, lambda: setattr(self, "_sweep_at", 0.0))
            self.cluster.forget_old_nodes()

    def close(self) -> None:
        self._heartbeat.close()
        self._session.close()
