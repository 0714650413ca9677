"""Whether a job that waits for another run would wait for ever."""

from __future__ import annotations

import math

from rota_protocol.jobs.limits import name_and_value
from rota_protocol.messages.model import FINAL, WAITING, State
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.run_records import Claim, RunRow, WaitReason


class Deadlocks:
    def __init__(self, context: Context, catalog: Catalog, registry: Registry, waiters: Waiters) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._waiters = waiters

    def obstacle(self, caller: Claim, run: RunRow) -> str | None:
        """Why the run cannot end while the caller waits for it, if it cannot."""
        if self._context.draining and run.state is not State.RUNNING:
            return "it cannot start, because the node is draining; give the waiting job `retries` to run it again later"
        if run.id == caller.id:
            return "a run cannot wait for itself"
        if run.key is not None and run.key == caller.key:
            return f"it needs the key {run.key!r}, which the waiting run holds"
        if self._needs(run, caller, set()):
            return "it cannot go on until the waiting run has ended (through a key, a concurrency limit or a wait)"
        return None

    def must_end_first(self, caller: Claim, job: str) -> bool:
        """Whether the caller must end before the job's current occurrence can."""
        return self._occurrence_needs(job, caller, set())

    def _occurrence_needs(self, job: str, caller: Claim, seen: set[int]) -> bool:
        history = self._context.store.history
        waiting = [run_id for state in WAITING for run_id in history.ids(state, job, None, None, 100)]
        ids = [claim.id for claim in self._running(job) if claim.occurrence]
        ids += [run.id for run in history.runs(waiting).get().values() if run.occurrence]
        return any(self._needs_id(run_id, caller, seen) for run_id in ids)

    def _running(self, job: str) -> list[Claim]:
        return [c for worker in self._registry.workers for c in worker.claims.values() if c.job == job]

    def _needs_id(self, run_id: int, caller: Claim, seen: set[int]) -> bool:
        if run_id == caller.id:
            return True
        run = None if run_id in seen else lookup.run(self._context, run_id)
        seen.add(run_id)
        return run is not None and self._needs(run, caller, seen)

    def _needs(self, run: RunRow, caller: Claim, seen: set[int]) -> bool:
        if run.state in FINAL:
            return False
        if run.state is State.RUNNING:
            awaited = self._waiters.awaited_by(f"{run.worker}/{run.seq}")
            return any(
                self._needs_id(topic, caller, seen)
                if isinstance(topic, int)
                else self._occurrence_needs(topic[0], caller, seen)
                for topic in awaited
            )
        holder = None if run.holds_key else lookup.key_holder(self._context, run.key)
        if holder is not None and self._needs_id(holder, caller, seen):
            return True
        if run.limit_gate and self._limit_needs(run.limit_gate, caller, seen):
            return True
        running = self._running(run.job)
        if run.waits_for is WaitReason.EARLIER_OCCURRENCE:
            return any(c.occurrence and self._needs_id(c.id, caller, seen) for c in running)
        limit = self._catalog.concurrency(run.job)
        # A running run that waits for a waiting run of its own job cannot end while the job is at its limit.
        return (
            limit is not None
            and len(running) >= limit
            and all(self._needs_id(c.id, caller, seen) or self._awaits_own_job(c) for c in running)
        )

    def _limit_needs(self, gate: str, caller: Claim, seen: set[int]) -> bool:
        """Whether every place of the limit's value is held by a run that cannot end before the caller does."""
        rule = self._catalog.limits.get(name_and_value(gate)[0])
        claims = (claim for worker in self._registry.workers for claim in worker.claims.values())
        holders = [claim for claim in claims if claim.limit_gate == gate]
        if rule is None or len(holders) < (rule.concurrency or math.inf):
            return False
        return all(
            self._needs_id(one.id, caller, seen)
            or any(run.limit_gate == gate for run in self._unstarted_awaited(one))
            for one in holders
        )

    def _awaits_own_job(self, claim: Claim) -> bool:
        return any(run.job == claim.job for run in self._unstarted_awaited(claim))

    def _unstarted_awaited(self, claim: Claim) -> list[RunRow]:
        topics = self._waiters.awaited_by(f"{claim.worker}/{claim.seq}")
        runs = self._context.store.history.runs([topic for topic in topics if isinstance(topic, int)])
        return [run for run in runs.get().values() if run.state in WAITING]
