"""The jobs, keys and pools that are paused. They are one stored record, which nodes read with the jobs."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from rota_protocol.errors import NotFound, Refused, suggest
from rota_protocol.jobs.signature import check_key
from rota_protocol.messages import requests
from rota_protocol.messages.model import Pause, Status
from rota_protocol.values import times
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.job_records import PauseList

MAX_PAUSES = 10_000
# The gates at which runs wait for a pause to end are named by this, and then "job:NAME" or "key:NAME".
GATE_PREFIX = "paused:"
# It is stored as the state of a job of this reserved name.
_RECORD = "rota.pauses"


class Pauses:
    def __init__(self, context: Context, catalog: Catalog, registry: Registry) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._since: dict[str, float] = {}
        self.keys: set[str] = set()

    def resync(self) -> None:
        stored = self._read()
        self._since = stored.since
        self.keys = {name.removeprefix("key:") for name in stored.since if name.startswith("key:")}
        cluster = self._context.store.cluster
        if cluster and stored.since and stored.in_force.get(cluster.name) != stored.version:
            self._registry.revoke_unstarted()
            with self._editing() as pauses:
                pauses.in_force[cluster.name] = stored.version

    def of_job(self, job: str) -> Pause | None:
        """What pauses it, if anything does: its own pause, or its pool's."""
        if not self._since:
            return None
        return self._find(f"job:{job}") or self._find(f"pool:{self._catalog.options(job).pool}")

    def of_key(self, key: str | None) -> Pause | None:
        return self._find(f"key:{key}") if key in self.keys else None

    def all(self) -> list[Pause]:
        return [_pause(name, since) for name, since in self._since.items()]

    def describe(self, request: requests.ListPauses) -> list[Pause]:
        cluster = self._context.store.cluster
        if request.in_force and cluster and self._since:
            stored = self._read()
            living = (peer for peer in cluster.peers() if peer.status is not Status.INACTIVE)
            if behind := [peer.name for peer in living if stored.in_force.get(peer.name, 0) < stored.version]:
                raise NotYet(
                    f"the pause is stored, and {', '.join(behind)} must still learn of it", is_queued=True
                )
        return self.all()

    def change(self, request: requests.SetPaused) -> bool:
        given = {"job": request.job, "key": request.key, "pool": request.pool}
        named = [f"{kind}:{name}" for kind, name in given.items() if name is not None]
        if len(named) != 1:
            raise Refused("name one job, key or pool")
        name, context, cluster = named[0], self._context, self._context.store.cluster
        if name not in self._since:
            self._check(request)
        if (name in self._since) == request.paused:
            return False
        if cluster:
            cluster.change_catalog()
        self._catalog.is_stale = True
        with self._editing() as pauses:
            if request.paused:
                self._registry.revoke_unstarted()
                pauses.since[name] = context.now.wall
                pauses.version += 1
                # Every node says anew that it has the pauses, so those that have gone are not kept.
                pauses.in_force = {}
            else:
                pauses.since.pop(name, None)
                context.store.summary.touched[GATE_PREFIX + name] = None
        context.report(logging.INFO, "%s %s", "paused" if request.paused else "resumed", _pause(name, 0))
        return True

    def _check(self, request: requests.SetPaused) -> None:
        if request.job is not None:
            self._catalog.find(request.job)
        if request.key is not None:
            check_key(request.key, "key")
        if request.pool is not None:
            pools = {
                *self._context.config.pools,
                *(spec.options.pool for spec in self._catalog.known.values()),
            }
            if request.pool not in pools:
                raise NotFound(f"unknown pool {request.pool!r:.200}{suggest(request.pool, pools)}")
        if request.paused and len(self._since) >= MAX_PAUSES:
            raise Refused(f"there are {MAX_PAUSES:,} pauses already, which is the limit")

    def _find(self, name: str) -> Pause | None:
        return _pause(name, self._since[name]) if name in self._since else None

    def _read(self) -> PauseList:
        return self._context.store.jobs.state(_RECORD).pauses or PauseList()

    @contextlib.contextmanager
    def _editing(self) -> Iterator[PauseList]:
        jobs = self._context.store.jobs
        state = jobs.state(_RECORD, lock=True)
        state.pauses = state.pauses or PauseList()
        yield state.pauses
        jobs.save_state(_RECORD, state)


def _pause(name: str, since: float) -> Pause:
    kind, _, subject = name.partition(":")
    return Pause(times.moment(since), **{kind: subject})
