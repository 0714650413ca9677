"""The last checks before ready runs go to workers, and charging their rates.

Each run of a rate gets a time. Its worker waits for that, and hands it back if it is too late. So the rate holds at the
jobs' first lines, however the runs are batched and whatever held them up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch.batch_size import BatchSizes
from rota_supervisor.core.dispatch.shares import WorkerTimes, share_evenly
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.gates import CONTENDED_S, JOB_GATE_PREFIX, Gate, Gates
from rota_supervisor.core.limits.pace import US
from rota_supervisor.core.limits.pauses import Pauses
from rota_supervisor.core.limits.routing import Routing, limit_gate_for
from rota_supervisor.core.limits.timing import Timing
from rota_supervisor.core.runs import transitions
from rota_supervisor.core.runs.transitions import Route, Settlement
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.run_records import Claim, RunRow

# What a worker spends on a run of a batch, beside the job's own time.
_OVERHEAD_S = 0.00005


class Allowance(NamedTuple):
    """How many of a job's runs may be taken. If none, how long it is until some may."""

    runs: float
    wait_s: float = 0.0


class Plan(NamedTuple):
    shares: dict[Worker, list[Claim]]
    # These stay ready, and the job is passed over for `wait_s`.
    left: Sequence[Claim] = ()
    wait_s: float = 0.0


_ANY = Allowance(math.inf)


class Starts:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        batch_sizes: BatchSizes,
        paused: Pauses,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._batch_sizes = batch_sizes
        self.pauses = paused
        self._timing = Timing(context)
        self.routing = Routing(context, catalog, paused)
        # The jobs whose ready runs may be in the wrong line, each with the id after which to look.
        self.to_sort: dict[str, int] = {}
        self.gates = Gates(context, catalog, self.routing, self._timing)

    def sort_ready_runs(self, held_back: set[str]) -> None:
        """One step, for when no claim is unwritten. Jobs that are `held_back` must let others have their limits."""
        while held_back:
            limit = self._catalog.options(job := held_back.pop()).limit
            if limit in self.gates.rules and self.gates.rules[limit].is_in_use:
                self.to_sort[job] = 0
        if self.to_sort:
            job, after = self.to_sort.popitem()
            if self.routing.sort_ready(job, after):
                self.to_sort[job] = after
        if self.to_sort:
            self._context.turn_again()

    def allowance(self, job: str) -> Allowance:
        closed_until = self._context.store.jobs.state(job).closed_until
        if closed_until and closed_until > self.gates.now + 1 / US:
            return Allowance(0, closed_until - self.gates.now)
        if not ((spec := self._catalog.known.get(job)) and spec.options.rate):
            return _ANY
        if (gates := self.gates.load([JOB_GATE_PREFIX + job])) is None:
            return Allowance(0, CONTENDED_S)
        gate = gates[JOB_GATE_PREFIX + job]
        assert gate.rule
        if (wait_s := self._wait_s(gate)) > 0:
            return Allowance(0, wait_s)
        return Allowance(gate.rule.pace.room(gate.state, gate.rule.window.soonest, gate.rule.window.latest))

    def plan(self, spec: JobSpec, claims: list[Claim], rooms: dict[Worker, int]) -> Plan:
        """Shares the runs among the workers. Those that must wait at a gate after all are sent there."""
        in_force = self._catalog.known.get(spec.name, spec)
        is_limited = in_force.limit_template or in_force.options.rate
        if is_limited or self.pauses.keys or any(claim.limit_gate or claim.expires for claim in claims):
            now = self._context.now.wall
            if any(claim.expires and claim.expires <= now for claim in claims):
                self._context.expiry_due.set_by(now)
                return Plan({}, claims, CONTENDED_S if self._context.store.cluster else 0.0)
            claims = self._without_misplaced(in_force, claims)
        return (
            self._plan_limited(in_force, claims, rooms)
            if is_limited and claims
            else Plan(share_evenly(claims, rooms))
        )

    def _without_misplaced(self, spec: JobSpec, claims: list[Claim]) -> list[Claim]:
        paused = self.pauses.keys
        gates = {claim.id: limit_gate_for(spec, claim.payload) for claim in claims}
        if misplaced := [c for c in claims if c.key in paused or c.limit_gate != gates[c.id]]:
            store = self._context.store
            self.routing.sort(
                list(store.history.runs([claim.id for claim in misplaced], lock=True).get().values())
            )
            if spec.limit_template and any(claim.limit_gate != gates[claim.id] for claim in misplaced):
                self.to_sort[spec.name] = min(claim.id for claim in misplaced)
            for claim in misplaced:
                claim.limit_gate = None
        return [claim for claim in claims if claim.key not in paused and claim.limit_gate == gates[claim.id]]

    def _plan_limited(self, spec: JobSpec, claims: list[Claim], rooms: dict[Worker, int]) -> Plan:
        own = [JOB_GATE_PREFIX + spec.name] if spec.options.rate else []
        gates = self.gates.load({*own, *(claim.limit_gate for claim in claims if claim.limit_gate)})
        if gates is None:
            return Plan({}, claims, CONTENDED_S)
        offset = self.gates.now_us - round(self._context.now.mono * US)
        workers = WorkerTimes(spec, rooms, offset, self._length_us(spec))
        job_gate = gates[own[0]] if own else None
        plan, put_back = Plan(workers.shares), []
        for index, claim in enumerate(claims):
            gate = gates[claim.limit_gate] if claim.limit_gate else None
            if (start := _next_start(gate)) is None:
                put_back.append(claim.id)
                continue
            if (own_start := _next_start(job_gate)) is None:
                plan = Plan(workers.shares, claims[index:], max(0.0, self._wait_s(job_gate)))
                break
            worker, at = workers.first_free(max(start, own_start))
            paced = [(one, one.rule) for one in (gate, job_gate) if one and one.rule and one.rule.pace.step]
            if worker is None or (paced and at > max([rule.window.latest for _, rule in paced])):
                plan = Plan(workers.shares, claims[index:], CONTENDED_S)
                break
            workers.give(worker, claim, at)
            for one, rule in paced:
                claim.start_at = (at - offset) / US
                claim.start_by = min(claim.start_by, claim.start_at + rule.pace.tolerance_s)
                claim.charges += ((one.name, at, rule.pace.charge(one.state, at)),)
            if gate:
                gate.ready -= 1
                gate.running += 1
        self._put_back(put_back)
        if any(claim.charges for claim in claims):
            self._timing.measure_this_turn()
        return plan

    def _length_us(self, spec: JobSpec) -> int:
        usual_s = self._batch_sizes.usual_s(spec.name) or 0.0
        return 0 if self._timing.is_exact else round((1.5 * usual_s + _OVERHEAD_S) * US)

    def _wait_s(self, gate: Gate | None) -> float:
        assert gate and gate.rule
        return (gate.rule.pace.earliest(gate.state) - gate.rule.window.due) / US

    def _put_back(self, run_ids: list[int]) -> None:
        if run_ids:
            store = self._context.store
            runs = store.history.runs(run_ids, lock=True).get().values()
            store.queue.apply(transitions.reroute(Route(run, run.limit_gate, run.limit_gate) for run in runs))

    def note_settled(self, settlements: Sequence[Settlement]) -> None:
        """Refunds the starts that did not happen, and closes what was throttled."""
        if not (
            special := [one for one in settlements if one.started is None or one.throttled_until is not None]
        ):
            return
        unstarted = [one.claim for one in special if one.started is None and one.claim.charges]
        if charges := [charge for claim in unstarted for charge in claim.charges]:
            if any(claim.start_by < self._context.now.mono for claim in unstarted):
                self._timing.note_late_start()
            gates = self.gates.load({name for name, _, _ in charges}, wait=True) or {}
            for name, at, number in sorted(charges, key=lambda charge: -charge[2]):
                if rule := gates[name].rule:
                    rule.pace.refund(gates[name].state, at, number)
        for one in special:
            if one.throttled_until is not None:
                self._close(one.claim, one.throttled_until - self._context.now.wall + self.gates.now)

    def _close(self, claim: Claim, until: float) -> None:
        context, gate = self._context, claim.limit_gate
        self._registry.revoke_unstarted(
            lambda other: other.limit_gate == gate if gate else other.job == claim.job
        )
        context.tell_others(Hint.THROTTLED)
        if gate:
            state = (self.gates.load([gate], wait=True) or {})[gate].state
            state.closed_until = max(state.closed_until, round(until * US))
        else:
            job_state = context.store.jobs.state(claim.job, lock=True)
            job_state.closed_until = max(job_state.closed_until or 0.0, until)
            context.store.jobs.save_state(claim.job, job_state)

    def reopen(self, run: RunRow) -> bool:
        """Ends the hold that `Throttled` put on the run's value or job. False if there is none."""
        store = self._context.store
        if run.limit_gate:
            state = (self.gates.load([run.limit_gate], wait=True) or {})[run.limit_gate].state
            if state.closed_until <= self.gates.now_us:
                return False
            state.closed_until = self.gates.now_us
            store.summary.touched[run.limit_gate] = None
            return True
        if (store.jobs.state(run.job).closed_until or 0.0) <= self.gates.now:
            return False
        # Each node passes the job over until the hold's end, unless it reads the jobs again.
        if store.cluster:
            store.cluster.change_catalog()
        self._catalog.is_stale = True
        job_state = store.jobs.state(run.job, lock=True)
        job_state.closed_until = None
        store.jobs.save_state(run.job, job_state)
        return True


def _next_start(gate: Gate | None) -> int | None:
    """When the gate allows one, if this turn may plan it. With no gate, it is long ago."""
    if gate is None:
        return 0
    rule = gate.rule
    if (
        rule is None
        or gate.running >= rule.concurrency
        or (at := rule.pace.earliest(gate.state)) > rule.window.latest
    ):
        return None
    return max(at, rule.window.soonest)
