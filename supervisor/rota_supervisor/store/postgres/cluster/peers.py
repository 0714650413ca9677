"""What a node learns of the others, and does about them, within its turn."""

from __future__ import annotations

import time
from collections.abc import Collection

from rota_protocol.messages.model import PeerInfo, Status
from rota_supervisor.messages import LeaseEnd
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import StoreError
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.cluster.heartbeat import NodeHeartbeat
from rota_supervisor.store.postgres.cluster.live_outputs import PostgresLiveOutputs
from rota_supervisor.store.postgres.jobs import PostgresJobs
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows, first_column
from rota_supervisor.store.postgres.queue import PostgresQueue
from rota_supervisor.store.run_records import Claim

# As a share of the lease.
_STOP_BEFORE = 0.25

# Locking the row keeps its node from renewing until the takeover is committed. A node that is gone is looked at
# again only if it has runs: it may have committed a claim as its lease ran out.
_LAPSED = """
    select id, name, gone from nodes
    where expires < now() and lease <= make_interval(secs => %s)
      and (not gone or id in (select node from runs where state = 'running'))
    for no key update skip locked
"""
_PEERS = """
    select name, pid, case when expires < now() then 'inactive' else status end, timezone, expires - lease,
           (select count(*) from runs where state = 'running' and node = nodes.id), id = %s
    from nodes where not gone or expires > now() - interval '1 hour' and status <> 'inactive' order by name, expires
"""
_ENDED = """
    select given from unnest(%s::bigint[]) given
    where coalesce((select ended is not null from runs where id = given), true)
"""
# A node's declarations stay for a while after it has gone, so that its schedules keep their times.
_FORGET = """
    delete from nodes where id = any (array (
        select id from nodes old where gone and not exists (select from runs where state = 'running' and node = old.id)
          and (expires < now() - interval '30 days' or exists (select from nodes where name = old.name and not gone))
        for update skip locked))
"""


class PostgresCluster:
    def __init__(
        self, db: Pipeline, heartbeat: NodeHeartbeat, queue: PostgresQueue, jobs: PostgresJobs
    ) -> None:
        self._db = db
        self._heartbeat = heartbeat
        self._queue = queue
        self._jobs = jobs
        self.relay = heartbeat.relay
        self.live_outputs = PostgresLiveOutputs(db)
        self.name = heartbeat.member.name
        self.catalog_has_changed = False
        self.to_tell: set[Hint] = set()

    @property
    def lease(self) -> LeaseEnd:
        until, length_s = self._heartbeat.leased_until, self._heartbeat.member.lease_s
        return LeaseEnd(until - _STOP_BEFORE * length_s)

    @property
    def lease_failure(self) -> StoreError | None:
        return self._heartbeat.failure

    @property
    def clock_offset_s(self) -> float:
        return self._heartbeat.clock_offset_s

    @property
    def jobs_of_gone_nodes(self) -> Collection[str]:
        return self._jobs.jobs_of_gone_nodes

    def fileno(self) -> int:
        return self._heartbeat.fileno()

    def take_hints(self) -> set[Hint]:
        return self._heartbeat.take_hints()

    def lock_catalog(self) -> None:
        self._jobs.lock_catalog()

    def change_catalog(self) -> None:
        self._jobs.raise_version()

    def describe_self(self, status: Status, timezone: str) -> None:
        self._heartbeat.status = status
        self._heartbeat.timezone = timezone

    def tell(self, hint: Hint) -> None:
        self.to_tell.add(hint)

    def peers(self) -> list[PeerInfo]:
        rows = self._db.rows(_PEERS, [self._heartbeat.member.id])
        return [PeerInfo(name, pid, Status(status), *rest) for name, pid, status, *rest in rows]

    def take_over(self) -> Later[dict[str, list[tuple[Claim, float]]]]:
        # After an outage every lease has run out, so the others first get a whole lease to come back in.
        connected_s = time.monotonic() - self._heartbeat.connected_since
        if connected_s < 0 or time.monotonic() > self._heartbeat.leased_until:
            return Later.of({})
        return self._db.send(_LAPSED, [connected_s]).then(self._claims_of)

    def _claims_of(self, lapsed: Rows) -> dict[str, list[tuple[Claim, float]]]:
        abandoned: dict[str, list[tuple[Claim, float]]] = {}
        for node, name, was_gone in lapsed:
            abandoned.setdefault(name, []).extend(self._queue.claims_of(node))
            if not was_gone:
                self._jobs.raise_version()
                self._db.send("update nodes set gone = true where id = %s", [node])
        return abandoned

    def cancelled(self) -> Later[list[int]]:
        query = "select id from runs where state = 'running' and cancelling and node = %s"
        return self._db.send(query, [self._heartbeat.member.id]).then(first_column)

    def ended(self, run_ids: list[int]) -> Later[list[int]]:
        return self._db.send(_ENDED, [arrays.literal(run_ids)]).then(first_column)

    def forget_old_nodes(self) -> None:
        self._db.send(_FORGET)
