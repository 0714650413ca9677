"""Allowing a full pool extra workers for the runs that its jobs wait for, and for no others.

A job that waits keeps its worker, so a pool that is full of such jobs could never run what they wait for. Up to
twice the pool's `max`, every awaited run may get a worker. Past that only the newest waiting run is served, one run
at a time, so that deep waits come to an end. Past the ceiling its wait is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.requests.waiters import Topic, Waiters
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.runs.started_keys import awaited_for
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.run_records import RunRow, WaitReason

DEEPEST_WAIT = 16
_READS_PER_TURN = 50
_READ_ON_AFTER_S = 0.1
_RUNS_OF_AN_OCCURRENCE = 16


class Allowance(NamedTuple):
    """How many more workers may be put to work, and the ready runs that they may take, most urgent first."""

    workers: int
    runs: Iterator[RunRow]


class ExtraWorkers:
    def __init__(self, context: Context, catalog: Catalog, registry: Registry, waiters: Waiters) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._waiters = waiters
        # Where each pool's search goes on, if its last was cut short.
        self._read_from: dict[str, int] = {}

    @property
    def is_needed(self) -> bool:
        return bool(self._waiters.callers)

    def is_stuck(self, workers: list[Worker]) -> bool:
        return bool(workers) and all(map(self._waiters.is_waiting, workers))

    def allowance(self, pool: str, workers: list[Worker]) -> Allowance | None:
        most = self._context.config.pools[pool].max
        busy = sum(bool(worker.claims) for worker in workers)
        working = busy - sum(map(self._waiters.is_waiting, workers))
        if working == busy or (working and busy >= 2 * most):
            return None
        claims = {
            token: found[1] for token in self._waiters.callers if (found := self._registry.claim_of(token))
        }
        callers = sorted(claims, key=lambda token: -claims[token].id)
        if busy < 2 * most:
            return Allowance(max(0, min(most - working, 2 * most - busy)), self._ready_runs(pool, callers))
        runs = self._ready_runs(pool, callers[:1])
        if busy < 2 * most + DEEPEST_WAIT:
            return Allowance(1, runs)
        if run := next(runs, None):
            self._waiters.refuse(
                callers[0],
                f"cannot wait for run {run.id} of {run.job}: {busy} workers of pool {pool!r} are waiting "
                f"for other runs, which is its limit (twice its max, and {DEEPEST_WAIT})",
            )
        return None

    def _ready_runs(self, pool: str, callers: list[str]) -> Iterator[RunRow]:
        topics = [topic for token in callers for topic in self._waiters.awaited_by(token)]
        seen: set[Topic] = set()
        for index in range(self._read_from.pop(pool, 0), len(topics)):
            if len(seen) >= _READS_PER_TURN:
                self._read_from[pool] = index
                self._context.turn_again(_READ_ON_AFTER_S)
                return
            for run in self._needed_by(topics[index], seen):
                spec = self._catalog.runnable(run.job)
                if spec and spec.options.pool == pool:
                    yield run

    def _needed_by(self, awaited: Topic, seen: set[Topic]) -> Iterator[RunRow]:
        """The runs that could start now, and must end before the awaited thing can."""
        history = self._context.store.history
        topics = [awaited]
        while topics:
            if (topic := topics.pop()) in seen:
                continue
            seen.add(topic)
            if isinstance(topic, tuple):
                for state in (State.BLOCKED, State.RUNNING, State.READY):
                    topics += history.ids(state, topic[0], None, None, _RUNS_OF_AN_OCCURRENCE)
            elif (run := lookup.run(self._context, topic)) is None:
                continue
            elif run.state is State.RUNNING:
                topics += self._waiters.awaited_by(f"{run.worker}/{run.seq}")
            elif run.waits_for is WaitReason.EARLIER_OCCURRENCE:
                topics.append((run.job, 0))
            elif run.waits_for is WaitReason.RUN_UNDER_OLD_KEY:
                topics += awaited_for(self._context, run.key)
            elif run.waits_for is WaitReason.LIMIT:
                topics += history.holders(run.gate or "")
            elif run.state is State.BLOCKED:
                topics += filter(None, [lookup.key_holder(self._context, run.key)])
            elif run.state is State.READY and (running := self._running_at_limit(run.job)):
                topics += running
            elif run.state is State.READY:
                yield run

    def _running_at_limit(self, job: str) -> list[int]:
        history = self._context.store.history
        limit = self._catalog.concurrency(job)
        running = history.ids(State.RUNNING, job, None, None, limit) if limit else []
        return running if len(running) == limit else []
