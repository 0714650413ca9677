"""Moving runs that are in the wrong line, after a deploy, a pause or a resume. It goes a page at a time."""

from __future__ import annotations

from collections.abc import Sequence

from rota_protocol.jobs.limits import gate_template
from rota_protocol.messages.model import State
from rota_protocol.values import codec
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits import pauses
from rota_supervisor.core.limits.pauses import Pauses
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.core.runs.transitions import Route
from rota_supervisor.store.run_records import RunRow, Selection, WaitReason


def limit_gate_for(spec: JobSpec | None, payload: bytes) -> str | None:
    if spec is None or (limit := spec.checks.limit) is None:
        return None
    try:
        return limit.key(*codec.decode_call(payload))
    except Exception:
        # Runs that were stored before the job had this limit, and lack its value, share one.
        return gate_template(spec.options.limit or "", None)


class Routing:
    def __init__(self, context: Context, catalog: Catalog, paused: Pauses) -> None:
        self._context = context
        self._catalog = catalog
        self._pauses = paused

    def can_start(self, job: str) -> bool:
        return self._catalog.is_present(job) and not self._pauses.of_job(job)

    def is_still_paused(self, gate: str) -> bool:
        kind, _, name = gate.removeprefix(pauses.GATE_PREFIX).partition(":")
        return name in self._pauses.keys if kind == "key" else not self.can_start(name)

    def sort_line(self, gate: str) -> int:
        return self.sort(self._context.store.limits.line(gate, lookup.PAGE))

    def sort_ready(self, job: str, after: int = 0) -> int:
        return self.sort(self._context.store.queue.select(Selection(job, [State.READY]), after, lookup.PAGE))

    def sort(self, runs: Sequence[RunRow]) -> int:
        """For runs that are ready, or wait at a limit or a pause. Returns how many have moved."""
        store = self._context.store
        routes, absent = [], []
        for run in runs:
            if run.key and not (self._catalog.is_present(run.job) or self._catalog.options(run.job).ordered):
                absent.append(run)
            elif route := self._route(run):
                routes.append(route)
        if absent and store.cluster:
            store.cluster.lock_catalog()  # a node that is just bringing the job would not see these to put them back
        store.queue.apply(transitions.block(absent, WaitReason.JOB))
        store.queue.apply(transitions.reroute(routes))
        return len(routes) + len(absent)

    def _route(self, run: RunRow) -> Route | None:
        spec = self._catalog.known.get(run.job)
        has_limit = spec and spec.limit_template
        limit_gate = (
            limit_gate_for(spec, lookup.whole(self._context, run).payload or b"") if has_limit else None
        )
        if run.key in self._pauses.keys:
            route = Route(run, limit_gate, f"{pauses.GATE_PREFIX}key:{run.key}")
        elif limit_gate and not self.can_start(run.job):
            route = Route(run, limit_gate, f"{pauses.GATE_PREFIX}job:{run.job}")
        elif run.state is State.READY and run.limit_gate == limit_gate:
            return None
        else:
            route = Route(run, limit_gate, limit_gate)
        return None if (route.limit_gate, route.gate) == (run.limit_gate, run.gate) else route
